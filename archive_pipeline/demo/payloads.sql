-- name: wire_format
-- The platform's payloads are Protocol Buffers with groups. Every function is immutable, so that the planner
-- works out the tags and the names once.
CREATE FUNCTION pg_temp.varint(number bigint) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE
        WHEN number BETWEEN 0 AND 127 THEN set_byte('\x00', 0, number::int)
        -- The mask drops the sign's bits, which the shift brings in.
        ELSE set_byte('\x00', 0, (number & 127 | 128)::int) || pg_temp.varint((number >> 7) & ((1::bigint << 57) - 1))
    END;
END $$;

CREATE FUNCTION pg_temp.tag(field int, wire_type int) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN pg_temp.varint(field * 8 + wire_type);

CREATE FUNCTION pg_temp.sized(content bytea) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN pg_temp.varint(length(content)) || content;
END $$;

CREATE FUNCTION pg_temp.string_field(field int, value text) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN pg_temp.tag(field, 2) || pg_temp.sized(value::bytea);

CREATE FUNCTION pg_temp.integer_field(field int, value bigint) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN pg_temp.tag(field, 0) || pg_temp.varint(value);

CREATE FUNCTION pg_temp.double_field(field int, value float8) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    big_endian bytea := float8send(value);
BEGIN
    RETURN pg_temp.varint(field * 8 + 1)
        || substr(big_endian, 8, 1) || substr(big_endian, 7, 1) || substr(big_endian, 6, 1) || substr(big_endian, 5, 1)
        || substr(big_endian, 4, 1) || substr(big_endian, 3, 1) || substr(big_endian, 2, 1) || substr(big_endian, 1, 1);
END $$;

CREATE FUNCTION pg_temp.byte(value int) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN set_byte('\x00', 0, value);

CREATE FUNCTION pg_temp.nested(field int, content bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN pg_temp.tag(field, 3) || content || pg_temp.tag(field, 4);

CREATE FUNCTION pg_temp.attribute(attribute_type int, name text, value bytea) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN pg_temp.tag(attribute_type, 3) || pg_temp.string_field(250, name) || value || pg_temp.tag(attribute_type, 4);

CREATE FUNCTION pg_temp.string(name text, value text) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN pg_temp.attribute(50, name, pg_temp.string_field(303, value));

-- name: made_up_values
-- A seed gives any number of independent draws, and `nth` says which. Each is from 0 to `choices` - 1.
CREATE FUNCTION pg_temp.draw(seed bigint, nth int, choices int) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN mod((hashint4extended(nth, seed) & 2147483647)::int, choices);

CREATE FUNCTION pg_temp.one_of(seed bigint, nth int, words text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN (string_to_array(words, ' '))[1 + pg_temp.draw(seed, nth, cardinality(string_to_array(words, ' ')))];

CREATE FUNCTION pg_temp.digits(seed bigint, nth int, digits int) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN right((hashint4extended(nth, seed) & ((1::bigint << 62) - 1) | (1::bigint << 62))::text, digits);

CREATE FUNCTION pg_temp.random_id(seed bigint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN md5(int8send(seed))::uuid::text;

-- Names are put together from syllables, so they are nobody's, and seldom repeat. This takes three draws.
CREATE FUNCTION pg_temp.stem(seed bigint, nth int) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN pg_temp.one_of(seed, nth, 'Ба Бе Ва Ви Го Гра Да До Же За Зо Ка Кре Ла Лю Ма Ми Не Но Па Про Ра Ру Са Сте Та Ту Фе Хо Че Ша Я')
    || pg_temp.one_of(seed, nth + 1, 'бо ва ве ги да до жи зе ка ко ла ли лу ма ме на ни по ра ре ри са се сто та ти фа хо це ча ши ще')
    || pg_temp.one_of(seed, nth + 2, 'б в г д з к л м н нт п р рн с ст т');

CREATE FUNCTION pg_temp.latin_stem(seed bigint, nth int) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN pg_temp.one_of(seed, nth, 'ba be va vi go gra da do zhe za zo ka kre la lu ma mi ne no pa pro ra ru sa ste ta tu fe kho che sha ya')
    || pg_temp.one_of(seed, nth + 1, 'bo va ve gi da do zhi ze ka ko la li lu ma me na ni po ra re ri sa se sto ta ti fa kho tse cha shi sche')
    || pg_temp.one_of(seed, nth + 2, 'b v g d z k l m n nt p r rn s st t');

CREATE FUNCTION pg_temp.month_and_day(seed bigint) RETURNS bytea
LANGUAGE sql IMMUTABLE
RETURN pg_temp.byte(1 + pg_temp.draw(seed, 11, 12)) || pg_temp.byte(1 + pg_temp.draw(seed, 12, 28));

-- name: records
-- The 25 attributes of a counterparty, each with a value that the seed decides.
CREATE FUNCTION pg_temp.made_up_attribute(place int, seed bigint) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN CASE place
        WHEN 1 THEN pg_temp.attribute(100, 'code', pg_temp.string_field(303, 'K-' || pg_temp.digits(seed, 1, 8)))
        WHEN 2 THEN pg_temp.string('name',
            pg_temp.one_of(seed, 1, 'ООО ООО ООО АО ПАО НКО') || ' «' || pg_temp.stem(seed, 2)
            || pg_temp.one_of(seed, 5, 'строй торг снаб маш пром транс энерго сервис агро хим лес мед') || '»')
        WHEN 3 THEN pg_temp.string('inn', pg_temp.digits(seed, 1, 10))
        WHEN 4 THEN pg_temp.string('kpp', pg_temp.digits(seed, 1, 4) || '01001')
        WHEN 5 THEN pg_temp.string('ogrn', '1' || pg_temp.digits(seed, 1, 12))
        WHEN 6 THEN pg_temp.string('legal_address',
            pg_temp.digits(seed, 1, 6) || ', г. ' || pg_temp.stem(seed, 2)
            || pg_temp.one_of(seed, 5, 'ск овск инск оград огорск ово') || ', ул. ' || pg_temp.stem(seed, 6)
            || pg_temp.one_of(seed, 9, 'ная ская овая ова ина') || ', д. ' || (1 + pg_temp.draw(seed, 10, 150))::text)
        WHEN 7 THEN pg_temp.string('contact_person',
            pg_temp.stem(seed, 1) || pg_temp.one_of(seed, 4, 'ов ова ин ина ский ская енко ян') || ' '
            || pg_temp.one_of(seed, 5, 'А. Б. В. Г. Д. Е. И. К. Л. М. Н. О. П. Р. С. Т. Ю.')
            || pg_temp.one_of(seed, 6, 'А. Б. В. Г. Д. Е. И. К. Л. М. Н. О. П. Р. С. Т. Ю.'))
        WHEN 8 THEN pg_temp.string('phone', '+70' || pg_temp.digits(seed, 1, 9))
        WHEN 9 THEN pg_temp.string('email', pg_temp.latin_stem(seed, 1) || '@' || pg_temp.latin_stem(seed, 4) || '.example')
        WHEN 10 THEN pg_temp.attribute(50, 'website', CASE
            WHEN pg_temp.draw(seed, 1, 3) = 0 THEN ''
            ELSE pg_temp.string_field(303, 'https://' || pg_temp.latin_stem(seed, 2) || '.example')
        END)
        WHEN 11 THEN pg_temp.string('okved', pg_temp.digits(seed, 1, 2) || '.' || pg_temp.digits(seed, 2, 2))
        WHEN 12 THEN pg_temp.string('crm_id', pg_temp.random_id(seed))
        WHEN 13 THEN pg_temp.attribute(51, 'employees', pg_temp.integer_field(300, 1 + pg_temp.draw(seed, 1, 5000)))
        WHEN 14 THEN pg_temp.attribute(51, 'rating', pg_temp.integer_field(300, pg_temp.draw(seed, 1, 110) - 10))
        WHEN 15 THEN pg_temp.attribute(52, 'credit_limit',
            pg_temp.double_field(301, pg_temp.draw(seed, 1, 1000000000)::float8 / 100))
        WHEN 16 THEN pg_temp.attribute(53, 'vat_payer', pg_temp.integer_field(302, pg_temp.draw(seed, 1, 2)))
        WHEN 17 THEN pg_temp.string('segment', pg_temp.one_of(seed, 1, 'микро малый средний крупный госсектор'))
        WHEN 18 THEN pg_temp.attribute(56, 'registered_on',
            pg_temp.tag(306, 2) || pg_temp.sized(int4send(1992 + pg_temp.draw(seed, 1, 29)) || pg_temp.month_and_day(seed)))
        WHEN 19 THEN pg_temp.attribute(57, 'opens_at', pg_temp.tag(307, 2) || pg_temp.sized(
            int4send(0) || pg_temp.byte(6 + pg_temp.draw(seed, 1, 6)) || pg_temp.byte(15 * pg_temp.draw(seed, 2, 4))
            || pg_temp.byte(0)))
        WHEN 20 THEN pg_temp.attribute(58, 'checked_at', pg_temp.tag(308, 2) || pg_temp.sized(
            int4send(2018 + pg_temp.draw(seed, 1, 3)) || int4send(1000000 * pg_temp.draw(seed, 2, 1000))
            || pg_temp.month_and_day(seed) || pg_temp.byte(pg_temp.draw(seed, 3, 24))
            || pg_temp.byte(pg_temp.draw(seed, 4, 60)) || pg_temp.byte(pg_temp.draw(seed, 5, 60))))
        WHEN 21 THEN pg_temp.attribute(59, 'yearly_volume',
            pg_temp.string_field(350, 'mass') || pg_temp.string_field(351, pg_temp.one_of(seed, 1, 'kg t'))
            || pg_temp.double_field(301, pg_temp.draw(seed, 2, 1000000)::float8 / 10))
        WHEN 22 THEN pg_temp.attribute(150, 'tags',
            pg_temp.string_field(452, pg_temp.one_of(seed, 1, 'поставщик покупатель подрядчик дилер агент перевозчик'))
            || pg_temp.string_field(452, pg_temp.one_of(seed, 2, 'опт розница экспорт импорт тендер аренда лизинг')))
        WHEN 23 THEN pg_temp.attribute(54, 'charter',
            pg_temp.string_field(400, pg_temp.random_id(seed))
            || pg_temp.string_field(401, 'scan_' || pg_temp.digits(seed, 1, 5) || '.pdf')
            || pg_temp.integer_field(402, 50000 + pg_temp.draw(seed, 2, 9000000))
            || pg_temp.string_field(403, 'application/pdf'))
        WHEN 24 THEN pg_temp.attribute(200, 'bank_accounts', pg_temp.nested(1,
            pg_temp.string('bic', '04' || pg_temp.digits(seed, 1, 7))
            || pg_temp.string('number', '40702810' || pg_temp.digits(seed, 2, 12))))
        WHEN 25 THEN pg_temp.string('comment',
            pg_temp.one_of(seed, 1, 'Договор Акт Счёт Заказ Запрос Протокол Реестр Отчёт График Платёж Прайс Полис')
            || ' № ' || pg_temp.digits(seed, 2, 5) || ' '
            || pg_temp.one_of(seed, 3, 'подписан отклонён получен отправлен проверен исправлен отозван согласован продлён')
            || ', ' || pg_temp.one_of(seed, 4, 'уточнить сверить запросить обновить подтвердить исправить приложить')
            || ' ' || pg_temp.one_of(seed, 5, 'адрес реквизиты сроки сумму остаток лимит скидку выписку доверенность')
            || '. Отв. ' || pg_temp.stem(seed, 6) || pg_temp.one_of(seed, 9, 'ов ова ин ина'))
    END;
END $$;

-- An origin's payloads, oldest first. Each edit gives new values to one, two or three attributes, any of the 25.
CREATE FUNCTION pg_temp.payloads(origin_seed bigint, revisions int) RETURNS SETOF bytea
LANGUAGE plpgsql IMMUTABLE ROWS 10 AS $$
DECLARE
    attributes bytea[];
    payload bytea := '';
    seed bigint := origin_seed;
    place int;
    fresh bytea;
BEGIN
    FOR place IN 1..25 LOOP
        attributes[place] := pg_temp.made_up_attribute(place, hashint4extended(-place, origin_seed));
        payload := payload || attributes[place];
    END LOOP;
    RETURN NEXT payload;
    FOR edit IN 2..revisions LOOP
        place := pg_temp.draw(seed, 101, 25);
        FOR change IN 0..pg_temp.draw(seed, 102, 3) LOOP
            -- Two steps of at most 12 never come back to an attribute that this edit has changed.
            place := 1 + mod(place + pg_temp.draw(seed, 103, 12), 25);
            LOOP
                seed := hashint4extended(0, seed);
                fresh := pg_temp.made_up_attribute(place, seed);
                EXIT WHEN fresh <> attributes[place];
            END LOOP;
            payload := overlay(payload PLACING fresh FROM position(attributes[place] IN payload) FOR length(attributes[place]));
            attributes[place] := fresh;
        END LOOP;
        RETURN NEXT payload;
    END LOOP;
END $$;
