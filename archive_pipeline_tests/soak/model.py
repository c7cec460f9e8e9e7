"""What the platform and the operators have done, and so what a purge may erase and a hold must keep.

It is told of each act, and never asks the code under test. Take `lock` around every use.
"""

import threading
import time
from collections import defaultdict
from dataclasses import replace
from uuid import UUID

from archive_pipeline_tests.timeline.model import grouped, obsolete

_SECONDS_A_DAY = 86_400


class Model:
    def __init__(self, etalons, owners, revisions):
        """`owners` has the record's id for the id of each relation and classification."""
        # About a third of the first revisions are older than this, and none that the platform adds.
        cutoff = sorted(row.create_date for row in revisions)[len(revisions) // 3]
        self.keep_days = int((time.time() - cutoff / 1e6) / _SECONDS_A_DAY)
        # The origin and number of each revision that an expire may erase.
        self.expirable = _expirable(
            revisions, int((time.time() + 3600 - self.keep_days * _SECONDS_A_DAY) * 1e6)
        )
        self.lock = threading.RLock()
        # Every etalon that there has been, as it last was. One that lost a merge keeps its origins here.
        self.etalons = {etalon.id: etalon for etalon in etalons}
        self.live = list(self.etalons)
        self.wiped: list[UUID] = []
        # By wiped origin, the revisions that the wipe did not find live, and that the archive must have.
        self.remains: dict[UUID, set[int]] = {}
        # The origins that some purge has had the right to erase.
        self.erasable: set[UUID] = set()
        # The holds that `hold add` has confirmed, each with the origins that it covered at its start.
        self.holds: dict[UUID, set[UUID]] = {}
        # The new holds, of which the oracle has yet to see what earlier purges have left.
        self.new_holds: set[UUID] = set()
        self.held_after_wipe: set[UUID] = set()
        # The origins of each merge and wipe so far. The last may be under way.
        self.upheavals: list[set[UUID]] = []
        self._members = {id: {id} for id in self.etalons}
        self._dependents = defaultdict(list)
        for id, owner in owners.items():
            self._dependents[owner].append(id)
        self._purging = None

    def dependents(self, etalon_id):
        """The relations and classifications of a record, and of all that were merged into it."""
        return [id for member in sorted(self._members[etalon_id]) for id in self._dependents[member]]

    def covered(self, etalon_id):
        """The origins that a hold on the etalon, or a purge that names it, is about."""
        return {
            origin for id in (etalon_id, *self.dependents(etalon_id)) for origin in self.etalons[id].origins
        }

    def inherited(self, etalon_id):
        """The origins of the relations and classifications that came to a record through merges."""
        ids = set(self.dependents(etalon_id)) - set(self._dependents[etalon_id])
        return {origin for id in ids for origin in self.etalons[id].origins}

    def held_origins(self):
        return {origin for id in self.holds for origin in self.covered(id)}

    def perhaps_held_origins(self, held_ids):
        """What a purge may keep for these holds. Once it is wiped, nothing need show where a loser went."""
        survivors = {id for id, members in self._members.items() if not members.isdisjoint(held_ids)}
        standing = {*self.live, *self.wiped}
        losers = self.etalons.keys() - standing if not survivors.isdisjoint(self.wiped) else set()
        # Any wiped etalon may be the survivor of a held loser.
        is_unknown = any((self._members[id] - {id}) & {*held_ids} for id in survivors & {*self.wiped})
        candidates = {*self.wiped} if is_unknown else set()
        return {origin for id in survivors | losers | candidates for origin in self.covered(id)}

    def merged(self, loser, survivor):
        self.live.remove(loser.id)
        self.etalons[survivor.id] = survivor
        self._members[survivor.id] |= self._members[loser.id]

    def wiping(self, etalon, remains):
        """Call it before the commit, since a purge may act right after that."""
        self.live.remove(etalon.id)
        self.wiped.append(etalon.id)
        self.remains |= {
            origin: {n for n in numbers if (origin, n) not in self.expirable}
            for origin, numbers in remains.items()
        }
        self._allow_erasing()

    def purge_begins(self, named_ids):
        self._purging = named_ids
        self._allow_erasing()

    def purge_ended(self):
        self._purging = None

    def hold_lifting(self, etalon_id):
        self.holds.pop(etalon_id, None)
        self.new_holds.discard(etalon_id)
        self._allow_erasing()

    def _allow_erasing(self):
        if self._purging is not None:
            named = {origin for id in self._purging for origin in self.covered(id)} or self.remains.keys()
            self.erasable |= (named & self.remains.keys()) - self.held_origins()


def _expirable(revisions, cutoff):
    """Each origin is judged alone, and for any fate of its drafts. So no merge or approval can free more."""
    found = set()
    for rows in grouped(revisions, "origin").values():
        drafts = [row for row in rows if row.approval != "APPROVED"]
        found |= {row.key for row in drafts if row.create_date < cutoff}
        approved = [replace(row, approval="APPROVED") if row.approval == "PENDING" else row for row in rows]
        for variant in (rows, approved, [row for row in rows if row not in drafts]):
            found |= {row.key for row in obsolete(variant, cutoff)}
    return found
