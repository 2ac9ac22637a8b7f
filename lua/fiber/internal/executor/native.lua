-- The thread pool and the codec, which are written in C.
local thread = require('fiber.core').thread

-- As in `enum pool_news`.
thread.NOTHING, thread.ANSWER, thread.TASK, thread.END = 0, 1, 2, 3

return thread
