-- What holds whatever the timing: each accepted message is received once, and in order.
local Ledger = {}
Ledger.__index = Ledger

local ledger = {}

function ledger.new()
    return setmetatable({offers = {}, receipts = {}}, Ledger)
end

-- A new message. Every other one is a string, which the collector must know about.
function Ledger:offer(sender, channel)
    local number = #self.offers + 1
    self.offers[number] = {sender = sender, channel = channel}
    return number % 2 == 0 and number or tostring(number)
end

function Ledger:accept(message)
    self.offers[tonumber(message)].is_accepted = true
end

function Ledger:receive(receiver, channel, message)
    table.insert(self.receipts, {receiver = receiver, channel = channel, message = message})
end

-- Returns the first fault, or nil.
function Ledger:audit()
    local is_received, latest = {}, {}
    for _, receipt in ipairs(self.receipts) do
        local number = tonumber(receipt.message)
        local offer = self.offers[number]
        if not (offer and offer.is_accepted and offer.channel == receipt.channel) then
            return ('message %s is received, but was not accepted'):format(receipt.message)
        elseif is_received[number] then
            return ('message %d is doubled'):format(number)
        end
        -- Two receivers may note their messages in either order.
        local route = table.concat({offer.sender, offer.channel, receipt.receiver}, ' ')
        if number < (latest[route] or 0) then
            return ('message %d is reordered: it comes after %d'):format(number, latest[route])
        end
        is_received[number], latest[route] = true, number
    end
    for number, offer in ipairs(self.offers) do
        if offer.is_accepted and not is_received[number] then
            return ('message %d is lost'):format(number)
        end
    end
end

return ledger
