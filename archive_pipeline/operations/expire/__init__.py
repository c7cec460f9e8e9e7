"""Erasing the archived revisions that no read of the data since a cutoff needs.

A survey, which writes nothing, judges every archived revision (`survey.py`). If asked, the expired ones are
then erased (`eraser.py`).
"""
