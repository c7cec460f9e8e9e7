"""Moving shards and the journal between the archive's nodes, beside any other command.

A part is in use on one node at a time. Each node's `moved_part` has its own side of a move:

1. **Copy.** The receiver, in the state `copying`, fills a table that no command reads. Others go on writing
   to the giver. Each round makes the copy equal to what it finds there, and records where it has got to.
2. **Ready.** If nobody wrote to the shard during a whole round, the copy is exact. We keep the giver's
   writers out, and see that this still holds. The receiver commits `ready`, with a token. The giver then
   commits `leaving`, with that token, and takes no write any more. The small journal is copied in this step.
3. **Decide.** Once the giver's standbys have `leaving`, the receiver takes the part, if it is still `ready`
   with that token. This one commit decides the move. Once the receiver's standbys have the outcome, the giver
   marks its rows `void`, or else goes back into use. Any writer does this step: see `session/handover.py`.
4. **Delete.** The giver drops what is void: see `tiers/copies.py`.

No row is lost: the giver deletes only after a decision that no failover can undo, and the receiver's rows
come before that decision in its WAL. None is written to both: the receiver takes the part only after a
`leaving` that no failover can undo. Each transaction on a part first asks its node whether it still has it
(`archive/placement.py`), so a process that knows of no move follows it.

An erasure makes every unfinished copy void and deletes it, which sends step 3 the other way.
"""
