-- What `origin` answers to `viewer` on `asked.date`.
SELECT * FROM ({visible}) AS visible
WHERE asked.date BETWEEN valid_from AND valid_to
ORDER BY revision DESC
LIMIT 1
