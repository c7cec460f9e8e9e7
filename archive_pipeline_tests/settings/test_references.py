import pytest

from archive_pipeline.errors import Refusal
from archive_pipeline.settings.properties import References


def test_each_form_has_its_own_order_of_sources(monkeypatch):
    monkeypatch.setenv("both", "environment")
    references = References({"both": "property", "only": "one"})
    assert references.resolve("#[both] ${both} ${only:default}") == "property environment one"
    assert references.resolve("${unset:a:b} ${unset:${unset:#[only]}}|${unset:}") == "a:b one|"


def test_a_secret_is_found_under_its_upper_cased_name_last(monkeypatch):
    monkeypatch.setenv("MY_DB_PASS", "upper")
    assert References({}).resolve("#[my-db.pass]") == "upper"
    monkeypatch.setenv("my-db.pass", "exact")
    assert References({}).resolve("#[my-db.pass]") == "exact"


def test_a_password_leads_through_properties_but_not_out_of_the_environment(monkeypatch):
    monkeypatch.setenv("FROM_VAULT", "${odd}")
    references = References({"chained": "${FROM_VAULT}", "plain": "a${odd}b"})
    assert references.resolve_password("#[chained]") == "${odd}"
    assert references.resolve_password("#[plain]") == "a${odd}b"


def test_a_property_may_share_its_name_with_its_source(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "s3cret")
    references = References({"db.password": "#[db.password]", "place": "${place:db-a}"})
    assert references.resolve("#[db.password] ${place}") == "s3cret db-a"


def test_a_circle_is_named():
    with pytest.raises(Refusal, match="a -> b -> a"):
        References({"a": "#[b]", "b": "#[a]"}).resolve("#[a]")


def test_a_variable_is_found_as_spring_finds_it(monkeypatch):
    monkeypatch.setenv("USER", "the shell's")
    references = References({"user": "property"})
    assert references.resolve("${user}") == "property"
    for spelling in ("MY_DB_HOST", "MY-DB.HOST", "my_db_host", "my-db_host", "my-db.host"):
        monkeypatch.setenv(spelling, spelling)
        assert references.resolve("${my-db.host:default}") == spelling
    with pytest.raises(Refusal, match="variable NO_SUCH_HOST"):
        references.resolve("${no.such.host}")


def test_a_chain_may_reach_the_limit():
    chain = {f"p{n}": f"${{p{n + 1}}}" for n in range(49)} | {"p49": "end"}
    assert References(chain).resolve("${p0}") == "end"


def test_a_piece_of_a_password_is_not_quoted_as_a_reference():
    with pytest.raises(Refusal, match="looks like a reference") as caught:
        References({}).resolve_password("my${s3cret}word")
    assert "s3cret" not in f"{caught.value} {caught.value.__context__}"
