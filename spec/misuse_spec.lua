local process = require('spec.support.process')

describe('every public function', function()
    it('meets wrong, missing, finished and closed arguments with an error of its own', function()
        local result = process.run_file('spec/support/misuse.lua')
        assert.same({0, 'ok\n'}, {result.status, result.stdout}, result.stderr)
    end)
end)
