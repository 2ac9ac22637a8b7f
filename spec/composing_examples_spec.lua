local process = require('spec.support.process')

-- Runs a copy, since an example must need nothing but the modules.
local function output_of(name, is_virtual)
    local source = process.read_file('examples/' .. name .. '.lua')
    if is_virtual then
        source = 'fiber.test.run(function() ' .. source .. ' end)'
    end
    return process.output(source)
end

describe('the example', function()
    it('dashboard renders with one service down', function()
        assert.equal([[
profile          Ada, a customer since 2019
orders           2 open, 14 delivered
recommendations  unavailable (timed out)
]], output_of('dashboard', true))
    end)

    it('order_saga releases the stock and never ships', function()
        assert.equal([[
stock: reserved 2 under order-1042:stock
billing: declined 120
stock: released 2 under order-1042:stock
order-1042 failed at billing: card declined
compensated: stock
in stock: 5
]], output_of('order_saga'))
    end)

    it('resumable suspends inside a C callback', function()
        assert.equal([[
suspended in gsub: name = Ada
suspended in gsub: count = 3
Hello Ada, you have 3 new messages.
]], output_of('resumable'))
    end)
end)
