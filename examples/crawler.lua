-- Crawls a site on this machine, and prints the status and path of each page. It is polite: it
-- keeps to a rate and to four requests at once, stays on the site, and asks for each page once.
-- Needs LuaSocket, for its URLs.
--
--     lua crawler.lua PORT [REQUESTS_PER_SECOND]
local fiber = require('fiber')
local urls = require('socket.url')

local WORKERS, MOST_PAGES = 4, 1000000
local LINK = '%s[hH][rR][eE][fF]%s*=%s*["\']?([^"\'%s>]+)'

local port, rate = tonumber(arg[1] or ''), tonumber(arg[2] or 10)
if not (port and rate) then
    io.stderr:write('usage: crawler.lua PORT [REQUESTS_PER_SECOND]\n')
    os.exit(2)
end
local site, limiter = 'http://127.0.0.1:' .. port, fiber.limiter(rate)
-- A redirect is one more link: it may lead off the site, or to a page that has been seen.
local client = fiber.http.new({timeout = 10, follow_location = false, proxy = ''})

local function fetch(path)
    limiter:acquire()
    local response, err = client:get(site .. path)
    local page = {path = path, status = err or response.status, links = {}}
    if response then
        local is_html = (response.headers['content-type'] or ''):lower():find('html')
        page.links[1] = response.headers.location
        for link in (is_html and response.body or ''):gmatch(LINK) do
            table.insert(page.links, (link:gsub('&amp;', '&')))
        end
    end
    return page
end

fiber.main(function(scope, stop)
    local paths, is_seen, found, status = fiber.channel(MOST_PAGES), {['/'] = true}, 1, nil
    paths:put('/')
    for done, page in scope:map(paths, fetch, {workers = WORKERS, ordered = false}):each() do
        assert(fiber.io.stdout:write(('%s %s\n'):format(page.status, page.path)))
        status = type(page.status) ~= 'number' and 1 or status
        for _, link in ipairs(page.links) do
            local origin, path = urls.absolute(site .. page.path, link):match('^(.-//[^/]*)([^#]*)')
            if origin == site and path ~= '' and not is_seen[path] then
                is_seen[path], found = true, found + 1
                assert(paths:put(path, 0), 'the site has too many pages')
            end
        end
        if done == found or stop:is_closed() then
            return status
        end
    end
end)
