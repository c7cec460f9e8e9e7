"""The command `adopt`: shows and accepts how the store, the archive and the tier differ from their records.

New addresses, columns and shards are only recorded. An archive that lacks something, as after a recovery from
a backup, is also rebuilt from what is left:

1. Keep all other commands out, by a line in the store's record (`session/identity.py`).
2. Give each part a node that has it, or else an empty place (`nodes.py`).
3. Compare the lists of files with the folders that are ours (`folders.py`, `survey.py`). Delete the rows of
   missing files, and of files that may be their only copy but are recorded for deletion.
4. Take in each file that no row names (`tiers/file_check.py`, `intake.py`).
5. Save what only another node's copy of a shard has, and remove what two nodes have (`other_nodes.py`).
6. Delete the archived copies of revisions that are live too (`tiers/doubles.py`), and the outdated copies.
7. Let the other commands in.

No step relies on stored progress: each compares what is there now. So after a kill, the next adopt does them
all again. A file or a row is deleted only while equal copies are archived or live. An outdated copy of a
shard is deleted once the archive has each of its keys, undamaged.
"""
