# The Russian of each Phrase, by its English template. A count never stands before a noun, so no plural is needed.

# Words that the code takes from a value.
record: запись
relation: связь
classifier: классификация
live: рабочая база
archive: архив
"archive, frozen": архив, холодное хранилище
PENDING: ждёт согласования
DECLINED: отклонена
STARTED: выполняется
COMPLETED: завершена
STOPPED: остановлена
FAILED: ошибка
REFUSED: отказ
month: месяц
scope: область
archived: архивировано
restored: восстановлено
net: итого
frozen: заморожено
truncated: удалено без архива
purged: стёрто по запросу
expired: стёрто по сроку
freed: освобождено
disk returned: возвращено диску
byte: байт
bytes: байт
kB: КБ
MB: МБ
GB: ГБ
TB: ТБ

# The site.
Search: Поиск
Status: Состояние
Report: Отчёт
Sign in: Войти
Sign out: Выйти
Token: Токен
This token is wrong.: Неверный токен.
These pages show personal data. Enter the token, or open the sign-in link. Your administrator has them.:
  На этих страницах есть персональные данные. Введите токен или откройте ссылку для входа. Их выдаёт администратор.
There is no such page: Такой страницы нет
The text is too long: Текст слишком длинный
We can't read this now: Сейчас эти данные прочитать не удаётся
This page has a fault: На этой странице ошибка
"The end of “{text}” is not a time zone. Give one date and time, not a range, and a zone like MSK, UTC+3 or Europe/Moscow.":
  "В конце «{text}» — не часовой пояс. Укажите одну дату и время, а не интервал, и пояс, например МСК, UTC+3 или Europe/Moscow."
"Times are in the server's zone, which is now UTC{offset}.": Время указано в часовом поясе сервера, сейчас это UTC{offset}.
"“{text}” is not a date. Write it like 2026-03-01, 01.03.2026 or 01.03.2026 09:00.":
  "«{text}» — не дата. Напишите так: 2026-03-01, 01.03.2026 или 01.03.2026 09:00."
Show: Показать
"{year}-{month}-{day} {clock}": "{day}.{month}.{year} {clock}"

# The search.
Find a record: Найти запись
Find: Найти
External id or etalon id: Внешний ID или ID эталона
Its history has every revision, also those that were archived and that the platform no longer shows.:
  В её истории есть все ревизии, в том числе архивные, которых платформа уже не показывает.
"{count:,} records have this external id": "Записей с этим внешним ID: {count:,}"
"No record has this external id. Without the spaces around it, it matches:":
  "Записи с таким внешним ID нет. Без пробелов по краям он найден:"
Nothing was found: Ничего не найдено
Nothing was found. Type the whole id, and check the letter case.: Ничего не найдено. Введите ID полностью и проверьте регистр букв.
No etalon has this id.: Эталона с таким ID нет.

# Links.
Relations and classifications: Связи и классификации
See also: См. также
Show the list: Показать список
Its record: Запись-владелец
The contained record: Включённая запись
The record that it leads to: Запись, к которой ведёт связь
Merged into: Объединён с эталоном
a relation: связь
a classification: классификация
a relation from the record: связь от записи
a relation to the record: связь к записи
The record has none.: У записи их нет.
"There are more. Only {count:,} are shown.": "Это не все. Показано: {count:,}."

# A history.
"History of {name}": "История: {name}"
"Etalon {id} ({kind}, {name}): {live:,} live and {archived:,} archived revisions.":
  "Эталон {id} ({kind}, {name}). Рабочих ревизий: {live:,}, архивных: {archived:,}."
"{counts} It is deleted {when}.": "{counts} Эталон удалён: {when}."
"since {time}, by {user}": "{time}, {user}"
deleted: удалено
wiped: удалено физически
an unknown date: дата неизвестна
an unknown user: автор неизвестен
"Origin {id}": Исходная запись {id}
"came by a merge from the etalon {etalon}, on an unknown date": перешла при объединении из эталона {etalon}, дата неизвестна
"came by a merge from the etalon {etalon}, on {time} or earlier": перешла при объединении из эталона {etalon} не позднее {time}
Valid on: Действует на дату
As known at: По данным на дату
A date means the start of that day, and an empty field means now. To see what users saw on some day, give it in both fields.:
  Дата означает начало дня, пустое поле — текущий момент. Чтобы увидеть то, что видели пользователи в какой-то день, укажите его в обоих полях.
Go to the changes: К изменениям
Back to the values: Назад к значениям
"Valid on {date}, as known now": Значения на {date}, по текущим данным
"Valid on {date}, as known at {known}": Значения на {date}, по данным на {known}
"Revision {number}, {effect} {period}. Created {time} by {user}. Place: {place}.":
  "Ревизия {number}, {effect} {period}. Создана: {time}, {user}. Хранится: {place}."
valid: действует
which deletes the period: удаляет период
"from {start} to {end}": с {start} по {end}
on all dates: на все даты
"from {start}": с {start}
"until {end}": по {end}
No origin has a revision for that date.: Ни у одной исходной записи нет ревизии на эту дату.
"Its values are those of the record {record}.": Её значения хранит запись {record}.
Its values on this date are in the history of the etalon that has its origins now.:
  Значения на эту дату есть в истории эталона, к которому перешли исходные записи.
It has no values on this date.: На эту дату значений нет.
"Changes, the latest first": Изменения, начиная с последних
"Revision {number} by {user}, {time}": "Ревизия {number}: {user}, {time}"
"Valid {period}.": Действует {period}.
"Replaces revision {number}.": Заменяет ревизию {number}.
"{count:,} changes": "Изменений: {count:,}"
"{first:,} to {last:,} of {total:,}": "{first:,}–{last:,} из {total:,}"
Newer: Новее
Older: Старше
The oldest: Самые старые
Show its changes: Показать её изменения
This revision and the one that it replaces are too large for a page. An administrator can compare them with the command history.:
  Эта ревизия и та, которую она заменяет, слишком велики для страницы. Администратор может сравнить их командой history.
(absent): (отсутствует)
(active): (действует)
(deleted): (удалено)
(unknown): (неизвестно)
(the period): (период)
(no change): (без изменений)
(no attributes): (нет атрибутов)
(not compared): (не сравнивались)
(not decoded): (формат не распознан)
(too large to show): (слишком большой объём)
"(on other dates it replaces {numbers})": (на другие даты заменяет ревизии {numbers})
"{size:,} bytes": "{size:,} байт"
"{size:,} bytes of {column}: {start}": "{size:,} байт в {column}: {start}"
Periods of validity: Периоды актуальности
Each bar is one of the revisions above. On any date the highest revision answers. Select a bar to see its changes.:
  Каждая полоса — одна из ревизий выше. На любую дату действует ревизия с наибольшим номером. Нажмите на полосу, чтобы увидеть её изменения.
deletes its period: удаляет свой период
pending or declined: ждёт согласования или отклонена
"the answer, on the date of the red line": действует на дату красной линии

# The notes on a history.
"Origin {origin} is deleted {when}.": "Исходная запись {origin} удалена: {when}."
"Origin {origin} {merged}. So at the moment of knowledge it may not have been here yet.":
  Исходная запись {origin} {merged}. Поэтому на указанную дату её здесь могло ещё не быть.
"This relation contains the record {record}, and has no revisions of its own. See the history of that record.":
  Эта связь включает запись {record} и не имеет собственных ревизий. Смотрите историю этой записи.
"It was merged into {etalons}, whose history now has its origins.": Эталон объединён с {etalons}. Его исходные записи теперь в истории того эталона.
"It has no origins, as after a merge into another etalon.": У эталона нет исходных записей. Так бывает после объединения с другим эталоном.
"Its origins are wiped, so these revisions can't be restored. A purge erases them.":
  Исходные записи удалены физически, поэтому эти ревизии нельзя восстановить. Их стирает purge.
"It was merged, and then wiped. The other etalons' revisions are shown too.":
  Эталон был объединён, а затем удалён физически. Показаны также ревизии остальных эталонов.
"There is no archive, or a part of it can't be read. The command history tells an administrator more.":
  Архива нет, или его часть не удаётся прочитать. Подробности администратору покажет команда history.
Some payloads have fields that this release does not know. Those fields are not shown.:
  В некоторых ревизиях есть поля, неизвестные этой версии программы. Они не показаны.
? "Revision {number} of origin {origin} is a draft that awaits approval. It is not in the answer, though its author and the approvers see it."
: Ревизия {number} исходной записи {origin} — черновик, который ждёт согласования. Здесь она не учтена, хотя её видят автор и согласующие.
"Origin {origin} has several different revisions {number}. Verify the archive.":
  У исходной записи {origin} несколько разных ревизий с номером {number}. Проверьте архив.
? "Revision {number} of origin {origin} is in the archive, so the platform gives another answer today. Unless an operation is just moving it, verify the archive."
: Ревизия {number} исходной записи {origin} находится в архиве, поэтому платформа сейчас отвечает иначе. Если её не переносит текущая операция, проверьте архив.
"The answer may be incomplete or outdated: {cause}.": "Значения могут быть неполными или устаревшими: {cause}."
the wipe deleted the revisions that were still live: физическое удаление стёрло ревизии, которые были рабочими
the revision that answered then may be in a part of the archive that was not found: действовавшая тогда ревизия может быть в той части архива, которая не найдена
"{erasure} may have erased the revision that answered then. Answers are exact for the data as it was since {time}":
  "действовавшая тогда ревизия могла быть стёрта. Причина: {erasure}. Значения точны по данным на {time} и позже"
? "Some revision numbers are missing, and {cause}. The changes that are shown for the revision after a gap may then include other people's."
: "Некоторых номеров ревизий нет: {cause}. Поэтому среди изменений ревизии после пропуска могут быть чужие."
the wipe may have deleted them: их могло стереть физическое удаление
the archive may have had them: они могли быть в архиве
"{erasure} may have erased them": они могли быть стёрты, причина — {erasure}
"{first} and {second}": "{first} и {second}"
"{mode} (operation {id}, {day})": "{mode} (операция {id}, {day})"
"an operation from before {day} that was deleted from the journal": операция до {day}, удалённая из журнала
"the loss that adopt accepted (operation {id}, {day})": потеря, которую принял adopt (операция {id}, {day})
"We can't determine whether expire, purge or truncate has erased revisions: {error}":
  "Не удалось узнать, стирали ли ревизии expire, purge или truncate: {error}"
"A {purge} was run for this etalon, to erase its archived revisions.": Для этого эталона выполнялся {purge}, чтобы стереть его архивные ревизии.
"If it was wiped, a {purge} or an earlier one may have erased its archived revisions.":
  Если эталон удалён физически, его архивные ревизии мог стереть {purge} или более ранний.

# The status.
There is no pause.: Паузы нет.
"All operations are paused by {user}, until {time}.": "Все операции приостановлены: {user}. Окончание паузы: {time}."
someone resumes them: после команды resume
"Reason: {reason}": "Причина: {reason}"
"The source {source} can't be read: {problem}": "Не удаётся прочитать источник {source}: {problem}"
"Verify found faults in {count:,} partitions: {partitions}.": "Партиций, в которых verify нашёл ошибки: {count:,} ({partitions})."
Revisions in the archive's PostgreSQL: Ревизий в PostgreSQL архива
Revisions in the cold tier: Ревизий в холодном хранилище
Partitions verified: Проверено партиций
"{count:,} of {total:,}": "{count:,} из {total:,}"
"the oldest on {time}": "самая давняя проверка: {time}"
Etalons on hold: Эталонов на удержании
"The last look for wiped records, at {time}, found {about}{found:,} in the archive. Erased: {erased:,}. Kept by a hold: {held:,}. Still to erase: {erasable:,}.":
  "Последний поиск физически удалённых записей: {time}. Найдено в архиве: {about}{found:,}. Стёрто: {erased:,}. На удержании: {held:,}. Осталось стереть: {erasable:,}."
The latest executions: Последние запуски
Changes of settings and holds: Изменения настроек и удержаний
all wiped: все физически удалённые
only records: только записи
only relations: только связи
only classifications: только классификации
"{first}; {second}": "{first}; {second}"
"history older than {age}": история старше {age}
"archived at least {age} ago": архивировано не менее {age} назад
1 day: 1 дн.
"{days} days": "{days} дн."
No operation has run yet.: Операции ещё не запускались.
"Took {time}.": "Длительность: {time}."
"Passes: {count:,} of {total:,}.": "Проходы: {count:,} из {total:,}."
"Revisions: {count:,}.": "Ревизий: {count:,}."
"Size: {size}.": "Объём: {size}."
"Selection: {selection}.": "Выборка: {selection}."
Only for the etalons that were named.: Только для указанных эталонов.
"Selection: all.": "Выборка: всё."
"Waiting: {causes}.": "Ожидание: {causes}."

# The report.
Archive report: Отчёт об архивировании
"Archive report since {day}": Отчёт об архивировании с {day}
Since: Начиная с
"From {start} to {end}.": С {start} по {end}.
An execution counts in the month in which it began.: Запуск относится к месяцу, в котором он начался.
"Since {time} nothing was archived, restored, frozen, erased or compacted.":
  С {time} ничего не архивировалось, не восстанавливалось, не замораживалось, не стиралось и не сжималось.
"Revisions archived, net": Архивировано ревизий, итого
"{archived:,} archived, {restored:,} restored": "архивировано: {archived:,}, восстановлено: {restored:,}"
Returned to the disk: Возвращено диску
"{size} freed in the live tables": "освобождено в рабочих таблицах: {size}"
Revisions frozen: Заморожено ревизий
moved to the cold tier: перенесены в холодное хранилище
Revisions erased permanently: Стёрто ревизий навсегда
"{truncated:,} truncated, {purged:,} purged, {expired:,} expired": "без архива: {truncated:,}, по запросу: {purged:,}, по сроку: {expired:,}"
Revisions archived: Архивировано ревизий
By month: По месяцам
By scope: По областям
total: всего
unknown: неизвестно
"{kind} {name}": "{kind} {name}"
? The counts are revisions. “Freed” is the space that the live tables can reuse, without indexes. A compaction returns space to the disk.
: Числа — это ревизии. «Освобождено» — место, которое рабочие таблицы могут занять снова, без индексов. Диску место возвращает compact.
A relation counts under the registry of its source record.: Связь относится к реестру записи, от которой она идёт.
"{time} is in the future.": "{time} ещё не наступило."
"Runs with truncate from before the archive existed may be missing: {error}":
  "Могут отсутствовать запуски с truncate, выполненные до появления архива: {error}"
"{count:,} revisions have an unknown scope, because an earlier release journalled them.":
  "Ревизий с неизвестной областью: {count:,}. Их записала в журнал более ранняя версия."
? "{count:,} revisions were moved after their execution's last entry in the journal, as before a kill. We found their number from the archive's counts. Their scope and size are unknown."
: "Ревизий, перенесённых после последней записи в журнале, например перед аварийной остановкой: {count:,}. Число найдено по счётчикам архива. Область и объём неизвестны."
"These executions have not ended, or have failed, so their last seconds of work may be missing: {executions}.":
  "Эти запуски не завершены или завершились ошибкой, поэтому последние секунды их работы могут быть не учтены: {executions}."
"The journal has no execution from before {time}. Earlier ones seem to have been deleted, and their work is not in this report.":
  В журнале нет запусков до {time}. Более ранние, видимо, удалены, и их работы в отчёте нет.
