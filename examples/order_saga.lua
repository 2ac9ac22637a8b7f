-- An order saga in which billing declines: the stock is released, and shipping never runs.
local fiber = require('fiber')
local saga = require('fiber.saga')

local order = {id = 'order-1042', quantity = 2, price = 120}
local warehouse = {in_stock = 5, reserved = {}}
local card_limit = 100

-- Both are idempotent by key, so a retry or a rerun of the order changes nothing twice.
local function reserve(ctx)
    fiber.sleep(0.01)
    if not warehouse.reserved[ctx.key] then
        warehouse.reserved[ctx.key] = order.quantity
        warehouse.in_stock = warehouse.in_stock - order.quantity
    end
    print(('stock: reserved %d under %s'):format(order.quantity, ctx.key))
    return order.quantity
end

local function release(ctx)
    fiber.sleep(0.01)
    local quantity = warehouse.reserved[ctx.key] or 0
    warehouse.reserved[ctx.key] = nil
    warehouse.in_stock = warehouse.in_stock + quantity
    print(('stock: released %d under %s'):format(quantity, ctx.key))
end

local function charge(ctx)
    fiber.sleep(0.01)
    if order.price > card_limit then
        print(('billing: declined %d'):format(order.price))
        return nil, 'card declined'
    end
    return 'receipt for ' .. ctx.key
end

local function refund(ctx)
    print('billing: refunded ' .. ctx.key)
end

local function ship(ctx)
    print(('shipping: sent %d with %s'):format(ctx.results.stock, ctx.results.billing))
end

local ok, report = saga.run({
    {name = 'stock', action = reserve, compensate = release, timeout = 5, retries = 2},
    {name = 'billing', action = charge, compensate = refund, timeout = 5},
    {name = 'shipping', action = ship, timeout = 5},
}, {id = order.id})

if ok then
    print(order.id .. ' is on its way')
else
    print(('%s failed at %s: %s'):format(order.id, report.step, report.error))
    print('compensated: ' .. table.concat(report.compensated, ', '))
end
print('in stock: ' .. warehouse.in_stock)
