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
C_OPTIONS = -std=c11 -D_GNU_SOURCE -Wall -Wextra -Isrc -Iinclude
COMPILE = $(CC) $(C_OPTIONS) -fPIC -fvisibility=hidden -pthread $(OPTIMISE) $(CPPFLAGS) $(CFLAGS)
LINK = $(COMPILE) -shared -Wl,-z,nodelete $(LDFLAGS)

CORE_SOURCES = $(wildcard src/os/*.c src/core/*.[cS] src/io/*.c src/thread/*.c src/lua/*.c \
	src/lua/*/*.c)
HTTP_SOURCES = $(wildcard src/http/*.c)
HEADERS = $(wildcard include/*.h src/*/*.h src/lua/*/*.h)

has_header = $(shell $(CC) $(CPPFLAGS) -E -include $(1) -x c /dev/null >/dev/null 2>&1 && echo yes)
need_header = $(if $(call has_header,$(1)),,$(error $(1) is missing. On Debian: apt-get install $(2)))
MODULES = core $(if $(call has_header,curl/curl.h),curl)

# Each takes the directory of lua.h, and the file to make.
compile_core = $(call need_header,ev.h,libev-dev) \
	$(LINK) -I$(1) -o $(2) $(CORE_SOURCES) -lev -ldl -lm
compile_curl = $(call need_header,curl/curl.h,libcurl4-openssl-dev) \
	$(LINK) -I$(1) -o $(2) $(HTTP_SOURCES) -lcurl

.PHONY: all clean demo test bench lint sanitize portability soak rocks
.PHONY: check-vm install-core install-http

all: $(foreach vm,$(VMS),$(MODULES:%=$(BUILD)/$(vm)/fiber/%.so))
	$(if $(strip $(VMS)),,$(error Found no headers of Lua 5.4 or LuaJIT. On Debian: \
		apt-get install liblua5.4-dev libluajit-5.1-dev, or run `make demo`))

# The rules for one VM.
define build_rules
$(BUILD)/$(1)/objects/%.o: src/% Makefile
	@mkdir -p $$(@D)
	@$$(COMPILE) -I$$(incdir_$(1)) -MMD -MP -c -o $$@ $$<

$(BUILD)/$(1)/fiber/core.so: $(CORE_SOURCES:src/%=$(BUILD)/$(1)/objects/%.o)
	@mkdir -p $$(@D)
	@echo "cc $$@"
	@$$(LINK) -o $$@.$$$$$$$$ $$^ -lev -ldl -lm && mv $$@.$$$$$$$$ $$@

-include $(CORE_SOURCES:src/%=$(BUILD)/$(1)/objects/%.d)
endef
$(foreach vm,lua5.4 luajit,$(eval $(call build_rules,$(vm))))

$(BUILD)/%/fiber/curl.so: $(HTTP_SOURCES) $(HEADERS) Makefile
	@mkdir -p $(@D)
	@echo "cc $@"
	@$(call compile_curl,$(incdir_$*),$@.new) && mv $@.new $@

clean:
	rm -rf $(BUILD)

# For the rockspecs. They compile in place, so that no VM can be given another's binary.
LUA_FILES = $(shell cd lua && find fiber -name '*.lua')
HTTP_LUA_FILES = $(filter fiber/internal/http/% fiber/types/curl.lua,$(LUA_FILES))

check-vm:
	@$(CC) -E -Isrc -I"$(LUA_INCDIR)" -include lua/vm/vm.h -x c /dev/null >/dev/null

install-core:
	mkdir -p "$(LIBDIR)/fiber" "$(LUADIR)"
	@$(call compile_core,"$(LUA_INCDIR)","$(LIBDIR)/fiber/core.so")
	@cd lua && cp --parents $(filter-out $(HTTP_LUA_FILES),$(LUA_FILES)) "$(LUADIR)"

install-http:
	mkdir -p "$(LIBDIR)/fiber" "$(LUADIR)"
	@$(call compile_curl,"$(LUA_INCDIR)","$(LIBDIR)/fiber/curl.so")
	@cd lua && cp --parents $(HTTP_LUA_FILES) "$(LUADIR)"

FILE ?= README.md
# A `$` in the name is part of it.
override FILE := $(value FILE)
export FILE

demo:
	@scripts/install-packages demo
	@$(MAKE) -s all VMS=lua5.4 MODULES=core
	@scripts/with-vm lua5.4 examples/pipeline.lua "$$FILE"

# Installs these groups of packages, and builds. Another run in this checkout waits its turn.
prepare = mkdir -p $(BUILD) && flock $(BUILD) scripts/install-packages $(1) && \
	flock $(BUILD) $(MAKE) -s -j2 all

test:
	@+$(call prepare,test)
	@scripts/run-specs $(SPEC)

SOAK_SECONDS ?= 600

soak:
	@+$(call prepare,test)
	@FIBER_SOAK=$(SOAK_SECONDS) SPEC_TIME_LIMIT=0 scripts/run-specs spec/model_spec.lua

# `scale` takes minutes, and 8 GiB.
BENCH ?= primitives composing servers readers executor

bench:
	@+$(call prepare,bench)
	@for name in $(BENCH); do echo "== $$name" && bench/$$name && echo || exit; done

lint:
	@scripts/install-packages test lint
	@scripts/lint $(CHECKS)

sanitize portability:
	@scripts/install-packages test
	@scripts/$@ $(CHECKS)

rocks:
	@+$(call prepare,test rocks)
	@scripts/check-rocks
