# make            build/lua5.4/ and build/luajit/, for the VMs that are installed
# make demo       a pipeline on FILE (`-` for standard input); installs what is missing
# make test       the specs on both VMs, or those named by SPEC; installs what is missing
# make bench      this project beside its peers
# make install    the modules, headers and static library, under PREFIX; `make uninstall` removes them
# make static     build/VM/libfiber.a: see docs/embedding.md
# make dist       the source rocks, in build/dist/; URL=... says where their archive will be
# make lint, make sanitize, make portability, make soak, make rocks: see docs/contributing.md

BUILD ?= build
CFLAGS ?= -O2 -g
VERSION ?= $(shell sed -n "s/^ *_VERSION = '\(.*\)',$$/\1/p" lua/fiber/init.lua)

# The directory that holds the header $(1), among those where systems put the VM $(2).
find_headers = $(patsubst %/$(1),%,$(firstword $(wildcard \
	/usr/include/$(2)/$(1) /usr/local/include/$(2)/$(1))))
incdir_lua5.4 = $(call find_headers,lua.h,lua5.4)
incdir_lua5.5 = $(call find_headers,lua.h,lua5.5)
incdir_luajit = $(call find_headers,luajit.h,luajit-2.1)
KNOWN_VMS = lua5.4 lua5.5 luajit
VMS ?= $(foreach vm,$(KNOWN_VMS),$(if $(incdir_$(vm)),$(vm)))

# The layers are separate files, and link-time optimisation is what makes that free.
OPTIMISE ?= -flto=auto -fno-plt
C_OPTIONS = -std=c11 -D_GNU_SOURCE -D_DARWIN_C_SOURCE -Wall -Wextra -Isrc -Iinclude
# Errors cross our frames as exceptions under LuaJIT, and under a Lua that is compiled as C++.
COMPILE = $(CC) $(C_OPTIONS) -fPIC -fvisibility=hidden -fasynchronous-unwind-tables -pthread \
	$(OPTIMISE) $(CPPFLAGS) $(CFLAGS)
# Threads and signal handlers can outlive lua_close, so the library is never unloaded.
SHARED ?= -shared -Wl,-z,nodelete
LINK = $(COMPILE) $(SHARED) $(LDFLAGS)

# Each C module fiber.NAME: its sources, the Lua files that go with it, what it links to, and the
# header and Debian package of that. All but `core` are optional, and each is a rock of its own.
OPTIONAL_MODULES = curl openssl llhttp
ALL_LUA_FILES := $(sort $(shell cd lua && find fiber -name '*.lua'))

# These layers include no Lua header, so all VMs share their objects.
LUALESS_FOLDERS = os stack core loop io thread

sources_core = $(wildcard $(LUALESS_FOLDERS:%=src/%/*.[cS]) src/lua/*.c src/lua/*/*.c)
lua_core = $(filter-out $(foreach name,$(OPTIONAL_MODULES),$(lua_$(name))),$(ALL_LUA_FILES))
libs_core = -lev -ldl -lm
needs_core = ev.h libev-dev

sources_curl = $(wildcard src/http/*.c) src/io/buffer.c
lua_curl = $(filter fiber/http/% fiber/types/curl.lua,$(ALL_LUA_FILES))
libs_curl = -lcurl -lz -lssl -lcrypto
needs_curl = curl/curl.h libcurl4-openssl-dev

sources_openssl = $(wildcard src/tls/*.c)
lua_openssl = $(filter fiber/tls/% fiber/types/openssl.lua,$(ALL_LUA_FILES))
libs_openssl = -lssl -lcrypto
needs_openssl = openssl/core.h libssl-dev

# Debian 12 has no library of llhttp, only its source, which is then compiled into the module.
LLHTTP_SOURCE ?= $(if $(call can_include,llhttp.h),,$(wildcard /usr/share/llhttp))
LLHTTP_INCDIR ?= /usr/share/include/llhttp
can_include = $(shell $(CC) $(CPPFLAGS) $(2) -E $(addprefix -include ,$(1)) -x c /dev/null \
	>/dev/null 2>&1 && echo yes)

sources_llhttp = $(wildcard src/httpd/*.c)
foreign_llhttp := $(if $(LLHTTP_SOURCE),$(addprefix $(LLHTTP_SOURCE)/,api.c http.c llhttp.c))
flags_llhttp = $(if $(foreign_llhttp),-isystem $(LLHTTP_INCDIR) -DLLHTTP_STRICT_MODE=1)
lua_llhttp = $(filter fiber/httpd/% fiber/websocket/% fiber/types/llhttp.lua,$(ALL_LUA_FILES))
libs_llhttp = $(if $(foreign_llhttp),,-lllhttp) -lcrypto
needs_llhttp = llhttp.h openssl/rand.h libssl-dev libllhttp-dev (before 13: node-llhttp)

has_header = $(call can_include,$(filter %.h,$(needs_$(1))),$(flags_$(1)))
need_header = $(if $(call has_header,$(1)),,$(error Needs $(filter %.h,$(needs_$(1))). \
	On Debian: apt-get install $(filter-out %.h,$(needs_$(1)))))
need_vm = $(if $(strip $(VMS)),,$(error Found no headers of Lua 5.4, 5.5 or LuaJIT. On Debian: \
	apt-get install liblua5.4-dev libluajit-5.1-dev, or run `make demo`))
MODULES := core $(foreach name,$(OPTIONAL_MODULES),$(if $(call has_header,$(name)),$(name)))

LUALESS = $(foreach folder,$(LUALESS_FOLDERS),src/$(folder)/%)
objects = $(patsubst src/%,$(BUILD)/objects/%.o,$(filter $(LUALESS),$(sources_$(2)))) \
	$(patsubst src/%,$(BUILD)/$(1)/objects/%.o,$(filter-out $(LUALESS),$(sources_$(2)))) \
	$(patsubst %,$(BUILD)/$(2)/%.o,$(notdir $(foreign_$(2))))

.PHONY: all clean static install uninstall dist demo test bench lint sanitize portability soak rocks
.PHONY: objects check-vm install-module
.DELETE_ON_ERROR:

all: $(foreach vm,$(VMS),$(MODULES:%=$(BUILD)/$(vm)/fiber/%.so))
	$(need_vm)

# Compiles without linking, for a system whose libraries are not at hand.
objects: $(foreach vm,$(VMS),$(foreach name,$(MODULES),$(call objects,$(vm),$(name))))

# For a Lua that is compiled as C++ with C++ names, LUA_LINKAGE=c++ renames our calls to it.
lua_names = $(if $(filter c++,$(LUA_LINKAGE)),$(BUILD)/$(1)/lua_names.h)
compile_for = $(COMPILE) -I$(incdir_$(1)) $(addprefix -include ,$(call lua_names,$(1)))

$(BUILD)/objects/%.o: src/% Makefile
	@mkdir -p $(@D)
	@$(COMPILE) -MMD -MP -c -o $@ $<

# Its files declare one another's functions with other types, which LTO would warn of.
$(BUILD)/llhttp/%.o: $(LLHTTP_SOURCE)/% Makefile
	@mkdir -p $(@D)
	@$(COMPILE) $(flags_llhttp) -w -fno-lto -c -o $@ $<

# The rules for the VM $(1).
define vm_rules
$(BUILD)/$(1)/objects/%.o: src/% Makefile $(call lua_names,$(1))
	@mkdir -p $$(@D)
	@$$(call compile_for,$(1)) -MMD -MP -c -o $$@ $$<

$(BUILD)/$(1)/objects/httpd/%: C_OPTIONS += $(flags_llhttp)
$(BUILD)/$(1)/objects/static/preload.c.o: src/static/part.h
$(BUILD)/$(1)/objects/static/preload.c.o: \
	C_OPTIONS += -D'FIBER_OPTIONAL_PARTS=$(patsubst %,PART(%),$(OPTIONAL_MODULES))'

$(BUILD)/$(1)/lua_names.h: scripts/mangle-lua-names
	@mkdir -p $$(@D)
	@$$< $$(CXX) -I$$(incdir_$(1)) $$(CPPFLAGS) >$$@

$(BUILD)/$(1)/libfiber.a: $(MODULES:%=$(BUILD)/$(1)/static/%.o)
	@echo "ar $$@"
	@rm -f $$@ && $$(AR) rcs $$@ $$^
endef

# The rules for the module $(2) on the VM $(1). In the archive it is one object, so that all of its
# names but the way in can be made local.
define module_rules
$(BUILD)/$(1)/fiber/$(2).so: $(call objects,$(1),$(2))
	@mkdir -p $$(@D)
	@echo "cc $$@"
	@$$(LINK) -o $$@.$$$$$$$$ $$^ $$(libs_$(2)) && mv $$@.$$$$$$$$ $$@

$(BUILD)/$(1)/static/$(2).lua.o: $(addprefix lua/,$(lua_$(2))) scripts/embed-lua src/static/part.h \
		$(call lua_names,$(1))
	@mkdir -p $$(@D)
	@scripts/embed-lua $(2) $(filter-out fiber/types/%,$(lua_$(2))) >$$(@:.o=.c)
	@$$(call compile_for,$(1)) -c -o $$@ $$(@:.o=.c)

$(BUILD)/$(1)/static/$(2).o: $(BUILD)/$(1)/static/$(2).lua.o $(call objects,$(1),$(2)) \
		$(if $(filter core,$(2)),$(BUILD)/$(1)/objects/static/preload.c.o)
	@$$(COMPILE) $$(MACHINE_CODE) -r -nostdlib -o $$@ $$^
	@$$(OBJCOPY) --wildcard --keep-global-symbol='fiber_preload*' \
		--keep-global-symbol=fiber_api_for_tarantool $$@

-include $(patsubst %.o,%.d,$(call objects,$(1),$(2)))
endef

$(foreach vm,$(KNOWN_VMS),$(eval $(call vm_rules,$(vm))) \
	$(foreach name,core $(OPTIONAL_MODULES),$(eval $(call module_rules,$(vm),$(name)))))

clean:
	rm -rf $(BUILD)

OBJCOPY ?= objcopy
# Without it, GCC's partial link stays in its intermediate language.
MACHINE_CODE = $(shell $(CC) -flinker-output=nolto-rel -E -x c /dev/null >/dev/null 2>&1 && \
	echo -flinker-output=nolto-rel)

static: $(VMS:%=$(BUILD)/%/libfiber.a)
	$(need_vm)

PREFIX ?= /usr/local
# The pkg-config package of the VM. Set it empty if the host brings its own Lua.
LUA_PACKAGE ?= $*
installed = $(DESTDIR)$(PREFIX)

# Where a VM's interpreter looks for modules, and whether the libraries $(1) link into a static program.
abi = $(if $(filter luajit,$(1)),5.1,$(1:lua%=%))
links_statically = $(shell echo 'int main(void) {}' | $(CC) -static -x c - -o /dev/null $(1) \
	>/dev/null 2>&1 && echo yes)
static_libs = $(strip $(if $(filter curl,$(1)),$(shell pkg-config --static --libs-only-l libcurl)) \
	$(libs_$(1)))
PARTS = $(filter-out core,$(MODULES))
STATIC_PARTS = $(foreach name,$(PARTS),$(if $(call links_statically,$(call static_libs,$(name))),$(name)))
# A linker script that takes the parts $(1) from the archive $(2), with the libraries $(3).
parts_script = $(foreach name,$(1),EXTERN(fiber_preload_$(name))) INPUT(-l$(2) $(3))

install: $(VMS:%=install-for-%)
	$(need_vm)
	@install -d "$(installed)/include/fiber"
	@install -m 644 include/fiber.h "$(installed)/include"
	@cp -R include/. "$(installed)/include/fiber"
	@ln -sf fiber-$(firstword $(VMS)).pc "$(installed)/lib/pkgconfig/fiber.pc"

# Not every system has a static libcurl. So the optional parts come by a pair of linker scripts, of
# which `cc -static` takes the one with only those that it can link.
install-for-%: $(BUILD)/%/libfiber.a all
	$(if $(filter /%,$(firstword $(PREFIX))),,$(error PREFIX must be an absolute path))
	@echo "install for $* in $(installed)"
	@install -d "$(installed)/lib/pkgconfig" "$(installed)/share/lua/$(call abi,$*)" \
		"$(installed)/lib/lua/$(call abi,$*)/fiber"
	@install $(MODULES:%=$(BUILD)/$*/fiber/%.so) "$(installed)/lib/lua/$(call abi,$*)/fiber"
	@tar -C lua -cf - $(foreach name,$(MODULES),$(lua_$(name))) | \
		tar -C "$(installed)/share/lua/$(call abi,$*)" -xof -
	@install -m 644 $< "$(installed)/lib/libfiber-$*.a"
	@echo '$(call parts_script,$(PARTS),fiber-$*,$(foreach name,$(PARTS),$(libs_$(name))))' \
		>"$(installed)/lib/libfiber-$*-parts.so"
	@echo '$(call parts_script,$(STATIC_PARTS),fiber-$*,$(foreach name,$(STATIC_PARTS),$(call \
		static_libs,$(name))))' >"$(installed)/lib/libfiber-$*-parts.a"
	@printf '%s\n' 'prefix=$(subst $() ,\ ,$(PREFIX))' 'Name: fiber' \
		"Description: Tarantool's fibers and channels for $*" 'Version: $(VERSION)' \
		'Requires: $(LUA_PACKAGE)' 'Cflags: -I$${prefix}/include/fiber' \
		'Libs: -L$${prefix}/lib -lfiber-$*-parts -lfiber-$* $(libs_core) -pthread' \
		>"$(installed)/lib/pkgconfig/fiber-$*.pc"

# Only for the VMs that `make install` has been run for: LuaRocks uses the same directories.
uninstall: $(KNOWN_VMS:%=uninstall-for-%)
	@rm -rf "$(installed)"/include/fiber.h "$(installed)"/include/fiber \
		"$(installed)"/lib/pkgconfig/fiber.pc

uninstall-for-%:
	@[ ! -e "$(installed)/lib/libfiber-$*.a" ] || { cd "$(installed)" && rm -rf lib/libfiber-$*.a \
		lib/libfiber-$*-parts.* lib/pkgconfig/fiber-$*.pc lib/lua/$(call abi,$*)/fiber \
		share/lua/$(call abi,$*)/fiber; }

dist:
	@scripts/dist "$(VERSION)" $(BUILD)/dist "$(URL)"

# For the rockspecs. They compile in place, so that no VM can be given another's binary.
check-vm:
	@$(CC) -E -Isrc -I"$(LUA_INCDIR)" -include lua/vm/vm.h -x c /dev/null >/dev/null

install-module:
	$(call need_header,$(MODULE))
	mkdir -p "$(LIBDIR)/fiber" "$(LUADIR)"
	@$(LINK) -I"$(LUA_INCDIR)" -o "$(LIBDIR)/fiber/$(MODULE).so" $(sources_$(MODULE)) \
		$(flags_$(MODULE)) $(if $(foreign_$(MODULE)),-w $(foreign_$(MODULE))) $(libs_$(MODULE))
	@tar -C lua -cf - $(lua_$(MODULE)) | tar -C "$(LUADIR)" -xof -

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
	@scripts/install-packages test
	@$(MAKE) -s -j2 all MODULES=core BUILD=$(BUILD)/soak CPPFLAGS=-DFIBER_ASSERTIONS
	@BUILD=$(BUILD)/soak FIBER_SOAK=$(SOAK_SECONDS) SPEC_TIME_LIMIT=0 scripts/run-specs \
		spec/model_spec.lua spec/thread_ledger_spec.lua

# `scale` takes minutes, and 2 GiB.
BENCH ?= primitives crowds everyday backpressure unrelated composing servers httpd tls readers \
	executor files http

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
