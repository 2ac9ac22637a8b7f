-- Queries beside other fibers. Build sqlite.c first, as its first lines say.
local fiber = require('fiber')
local sqlite = require('sqlite')

local db = assert(sqlite.open(':memory:'))
assert(db:query('create table sales (fruit, amount)'))
for _, sale in ipairs({{'apples', 2}, {'pears', 4}, {'apples', 3}}) do
    assert(db:query('insert into sales values (?, ?)', sale[1], sale[2]))
end
local totals = assert(db:query('select fruit, sum(amount) total from sales group by 1 order by 1'))
for _, row in ipairs(totals) do
    print(row.fruit, row.total)
end

local other = fiber.async(fiber.sleep, 0)
local _, err = fiber.with_timeout(0.05, db.query, db,
    'with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n')
print('the endless query: ' .. tostring(err))
print('another fiber ran meanwhile: ' .. tostring(other:is_done()))

-- The deadline has interrupted it, so the connection is free again.
print('rows: ' .. assert(db:query('select count(*) n from sales'))[1].n)
db:close()
