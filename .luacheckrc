-- Only what Lua 5.4 and LuaJIT both have.
std = 'min'
max_line_length = 100
exclude_files = {'build'}

files['spec'] = {std = 'max+busted'}
files['spec/scripts'] = {max_line_length = 130}
files['bench'] = {std = 'max', max_line_length = 130}
files['lua/fiber/types'] = {unused = false}
