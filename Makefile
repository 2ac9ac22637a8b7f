# make            build/lua5.4/ and build/luajit/, for the VMs that are installed
# make demo       a pipeline on FILE (`-` for standard input); installs what is missing
# make test       the specs on both VMs, or those named by SPEC; installs what is missing
# make bench      this project beside its peers
# make lint, make sanitize, make portability, make soak, make rocks: see docs/contributing.md

BUILD ?= build
CFLAGS ?= -O2 -g

incdir_lua5.4 = $(patsubst %/lua.h,%,$(firstword $(wildcard \
	/usr/include/lua5.4/lua.h /usr/local/include/lua5.4/lua.h)))
incdir_luajit = $(patsubst %/luajit.h,%,$(firstword $(wildcard \
	/usr/include/luajit-2.1/luajit.h /usr/local/include/luajit-2.1/luajit.h)))
VMS ?= $(foreach vm,lua5.4 luajit,$(if $(incdir_$(vm)),$(vm)))

# The layers are separate files, and link-time optimisation is what makes that free. Threads and
# signal handlers can outlive lua_close, so the library is never unloaded.
OPTIMISE ?= -flto=auto -fno-plt
C_OPTIONS = -std=c11 -D_GNU_SOURCE -Wall -Wextra -Isrc
COMPILE = $(CC) $(C_OPTIONS) -fPIC -fvisibility=hidden -pthread -shared -Wl,-z,nodelete \
	$(OPTIMISE) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS)

CORE_SOURCES = $(wildcard src/core/*.[cS] src/lua/*.c src/io/*.c src/thread/*.c)
HTTP_SOURCES = $(wildcard src/http/*.c)
HEADERS = $(wildcard src/*/*.h)

has_header = $(shell $(CC) $(CPPFLAGS) -E -include $(1) -x c /dev/null >/dev/null 2>&1 && echo yes)
MODULES = core $(if $(and $(HTTP_SOURCES),$(call has_header,curl/curl.h)),curl)

.PHONY: all demo test bench lint sanitize portability soak rocks clean

all: $(foreach vm,$(VMS),$(MODULES:%=$(BUILD)/$(vm)/fiber/%.so))
	$(if $(strip $(VMS)),,$(error Found no headers of Lua 5.4 or LuaJIT. On Debian: \
		apt-get install liblua5.4-dev libluajit-5.1-dev, or run `make demo`))

$(BUILD)/%/fiber/core.so: $(CORE_SOURCES) $(HEADERS) Makefile
	$(if $(call has_header,ev.h),,$(error libev is missing. On Debian: apt-get install libev-dev))
	@mkdir -p $(@D)
	@echo "cc $@"
	@$(COMPILE) -I$(incdir_$*) -o $@.new $(CORE_SOURCES) -lev -ldl -lm && mv $@.new $@

$(BUILD)/%/fiber/curl.so: $(HTTP_SOURCES) $(HEADERS) Makefile
	$(if $(call has_header,curl/curl.h),,$(error libcurl is missing. On Debian: \
		apt-get install libcurl4-openssl-dev))
	@mkdir -p $(@D)
	@echo "cc $@"
	@$(COMPILE) -I$(incdir_$*) -o $@.new $(HTTP_SOURCES) -lcurl && mv $@.new $@

FILE ?= README.md

demo:
	@scripts/install-packages demo
	@$(MAKE) -s all VMS=lua5.4 MODULES=core
	@scripts/with-vm lua5.4 examples/pipeline.lua "$$FILE"
export FILE

test:
	@scripts/install-packages test
	@$(MAKE) -s -j2 all
	@scripts/run-specs $(SPEC)

clean:
	rm -rf $(BUILD)

lint:
	@scripts/install-packages test lint
	@scripts/lint
