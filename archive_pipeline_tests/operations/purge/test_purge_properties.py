"""Random merges, wipes, holds, runs and restores, and then purges, against an oracle that saw them all."""

import random
from collections import Counter

import pytest

from archive_pipeline.kinds import Kind
from archive_pipeline_tests.support.engine import archive
from archive_pipeline_tests.support.history import hold, purge, restore, verify
from archive_pipeline_tests.support.store import query
from archive_pipeline_tests.support.writes import Revision

pytestmark = pytest.mark.slow

RECORDS, ROUNDS, NAMED_PURGES = 24, 3, 5


class World:
    """A store, and the truth about it. A family is known by the id of its survivor."""

    def __init__(self, store, seed, *, losers_too):
        self.store, self.random, self.losers_too = store, random.Random(seed), losers_too
        # Every etalon as it began, and the live survivors with the origins that they have now.
        self.etalons, self.live = {}, {}
        self.merged_into, self.record_of, self.holds = {}, {}, []
        with store.begin() as platform:
            for _ in range(RECORDS):
                record = self._add(platform, Kind.RECORD)
                for kind in self.random.choices([Kind.RELATION, Kind.CLASSIFIER], k=self.random.randrange(3)):
                    self.record_of[self._add(platform, kind, record).id] = record.id

    def family(self, id):
        while id in self.merged_into:
            id = self.merged_into[id]
        return id

    def belongs(self, id, to_ids):
        return not {self.family(id), self._record(id)}.isdisjoint(map(self.family, to_ids))

    def wiped(self, id):
        return self.family(id) not in self.live

    def archived(self):
        """The revisions, by the etalon that their origin began in and the one they were archived under."""
        began_in = {etalon.origins[0]: id for id, etalon in self.etalons.items()}
        return Counter(
            (began_in[origin_id], etalon_id)
            for kind in Kind
            for origin_id, etalon_id in query(
                self.store.archive_nodes[0],
                f"SELECT origin_id, etalon_id FROM {self.store.archive_table(kind).as_string()}",
            )
        )

    def play_a_round(self):
        archive(self.store)
        self._write(merges=5, edits=6, wipes=0)
        held = self.random.choice(self._survivors())
        hold(self.store, held)
        self.holds.append(held.id)
        if self.random.random() < 0.5:
            restore(self.store, *self.random.sample(self._survivors(), 3))
        self._write(merges=2, edits=2, wipes=0)
        if self.losers_too:
            # A hold learns the survivor of its merge from a run.
            archive(self.store, shards=[0])
        self._write(merges=0, edits=0, wipes=3)

    def wipe_most(self):
        self._write(merges=0, edits=0, wipes=len(self.live) * 2 // 3)

    def to_name(self):
        ids = [id for id in self.etalons if self.wiped(id) and (self.losers_too or self.family(id) == id)]
        # Families of several come first.
        ids.sort(key=lambda id: self.random.random() - (self.family(id) in self.merged_into.values()))
        return [self.etalons[id] for id in ids[:NAMED_PURGES]]

    def _record(self, id):
        return self.family(self.record_of.get(id, id))

    def _survivors(self):
        return list(self.live.values())

    def _add(self, platform, kind, record=None):
        revisions, shard = self.random.choice([1, 2, 3]), self.random.randrange(self.store.shards)
        etalon = platform.add_etalon(revisions, kind=kind, shard=shard, leaves=record)
        self.etalons[etalon.id] = self.live[etalon.id] = etalon
        return etalon

    def _write(self, merges, edits, wipes):
        with self.store.begin() as platform:
            for _ in range(merges):
                self._merge(platform)
            for etalon in self.random.choices(self._survivors(), k=edits):
                platform.append(etalon, Revision(origin=self.random.randrange(len(etalon.origins))))
            for etalon in self.random.sample(self._survivors(), wipes):
                platform.wipe(self.live.pop(etalon.id))

    def _merge(self, platform):
        """Two records, or two relations or classifications of one record."""
        pairs = [
            (loser, survivor)
            for loser in self._survivors()
            if self.losers_too or not self.belongs(loser.id, self.holds)
            for survivor in self._survivors()
            if loser is not survivor and loser.kind is survivor.kind
            if loser.kind is Kind.RECORD or self._record(loser.id) == self._record(survivor.id)
        ]
        dependents = [pair for pair in pairs if pair[0].kind is not Kind.RECORD]
        loser, survivor = self.random.choice(
            dependents if dependents and self.random.random() < 0.2 else pairs
        )
        self.live[survivor.id] = platform.merge(self.live.pop(loser.id), into=survivor)
        self.merged_into[loser.id] = survivor.id
        # Some releases repoint the loser's relations, and some leave them.
        if loser.kind is Kind.RECORD and self.random.random() < 0.5:
            repoint = "UPDATE {etalons} SET etalon_id_from = %s WHERE etalon_id_from = %s"
            for shard in range(self.store.shards):
                platform.execute(Kind.RELATION, shard, repoint, [survivor.id, loser.id])


def check_purge(world, *named):
    named_ids, before = [etalon.id for etalon in named], world.archived()
    receipt = purge(world.store, *named, mass_wipe=True)
    after = world.archived()

    assert (receipt.status, receipt.wiped.revisions) == ("COMPLETED", (before - after).total())
    for id, _ in before - after:
        assert world.wiped(id), "a live etalon was erased"
        assert not world.belongs(id, world.holds), "a held etalon was erased"
        assert not named or world.belongs(id, named_ids), "an etalon that was not named was erased"

    # Of a loser whose survivor is unknown, the receipt can only say that.
    if any(id in world.merged_into and str(id) in note for id in named_ids for note in receipt.notes):
        return
    staying = (receipt.held, receipt.perhaps_held, receipt.perhaps_named)
    listed = {id for listing in staying for *_, id in listing.by_etalon}
    for id, archived_under in after:
        if world.wiped(id) and (not named or world.belongs(id, named_ids)):
            assert archived_under in listed, "what stays of a named etalon is not listed"


@pytest.mark.parametrize(
    ("seed", "losers_too"), [(2, False), (1, True)], ids=["survivors held and named", "losers too"]
)
def test_it_erases_only_what_is_named_and_free_and_lists_the_rest(make_store, seed, losers_too):
    store = make_store(etalons=0, shards=2)
    store.configure("other")
    world = World(store, seed, losers_too=losers_too)
    for _ in range(ROUNDS):
        world.play_a_round()
    world.wipe_most()

    for etalon in world.to_name():
        check_purge(world, etalon)
    check_purge(world)
    assert verify(store).faults == {}
