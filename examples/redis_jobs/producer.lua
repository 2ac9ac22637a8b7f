-- Adds a job for each number from 1 to COUNT, and prints the results as workers deliver them.
--
--     lua producer.lua redis://HOST:PORT COUNT
package.path = (arg[0]:match('^.*/') or '') .. '?.lua;' .. package.path
local fiber = require('fiber')
local Queue = require('queue')

local url, count = arg[1], tonumber(arg[2] or '')
if not count then
    io.stderr:write('usage: producer.lua redis://HOST:PORT COUNT\n')
    os.exit(2)
end

local queue, ids = Queue.connect(url), {}
for number = 1, count do
    ids[number] = queue:add(number)
end

for number, id in ipairs(ids) do
    while not queue:result(id) do
        fiber.sleep(0.05)
    end
    print(('%d squared is %s'):format(number, queue:result(id)))
end
