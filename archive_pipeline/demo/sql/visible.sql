-- Those that count for `viewer`.
SELECT * FROM ({revisions}) AS revisions
WHERE approval <> 'DECLINED' AND (approval <> 'PENDING' OR viewer.approver OR created_by = viewer.name)
