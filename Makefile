VERSION := 0.1.0
BUILD   ?= build
PREFIX  ?= /usr/local
LIBDIR  ?= $(PREFIX)/lib
CFLAGS  ?= -O2 -g
OBJCOPY ?= objcopy
JOBS    := $(shell nproc)
# Lint and fuzzing use this release of clang. scripts/deps installs it.
CLANG_VERSION := 22

MAKEFLAGS += --no-builtin-rules -j$(JOBS)
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all objects fixtures check-compiler deps run test test-apps test-vm bench soak fuzz drill compare docs format clean \
        install install-relocatable uninstall deb dist dist-packages test-dist \
        lint lint-layers lint-model lint-units lint-format lint-tidy lint-warnings lint-shell lint-js

# $(call step,LABEL) prefixes a recipe line. It prints the label and the target, or with V=1 the command.
ifeq ($(V),1)
step =
else
step = @printf '  %-6s %s\n' $(1) $(patsubst $(BUILD)/%,%,$@);
endif

# ---- Flags

WARNINGS  := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla \
             -Wno-missing-field-initializers -Wno-format-truncation
HARDENING := -fPIC -fstack-protector-strong -fstack-clash-protection
ifdef SANITIZE
HARDENING += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
else
HARDENING += -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2
endif

# Debian 12 has no libllhttp, and ships its C sources instead.
ifeq ($(shell pkg-config --exists libllhttp 2>/dev/null && echo yes),yes)
LLHTTP_FLAGS := $(shell pkg-config --cflags libllhttp)
LLHTTP_LIBS  := $(shell pkg-config --libs libllhttp)
else
LLHTTP_FLAGS   := -isystem /usr/share/include/llhttp
LLHTTP_OBJECTS := $(patsubst %,$(BUILD)/obj/llhttp/%.o,api http llhttp)
endif

LANGUAGE := -std=c23 -D_GNU_SOURCE -DDROVER_VERSION='"$(VERSION)"' -I. -Iworker/include $(LLHTTP_FLAGS)
COMPILE   = $(CC) $(LANGUAGE) $(HARDENING) -fvisibility=hidden -ffunction-sections -fdata-sections \
            $(CPPFLAGS) $(CFLAGS)
LINK      = $(CC) $(HARDENING) $(CFLAGS) -Wl,-z,relro,-z,now,--as-needed,--gc-sections $(LDFLAGS)

WORKER_LIBS := -static-libgcc -luv $(LLHTTP_LIBS) -lm
PRIMARY_LIBS := -lev -ljansson $(LLHTTP_LIBS)
CLI_LIBS := -ljansson -linih -lyaml
DASHBOARD_LIBS := $(CLI_LIBS) -lsqlite3
TOOLS_LIBS := $(CLI_LIBS) -lev -larchive -lsqlite3 -lz -lncursesw -ltinfo $(WORKER_LIBS)

# ---- Sources

find_files   = $(sort $(shell find $(1) -name node_modules -prune -o -name '$(2)' -print 2>/dev/null))
get_objects  = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

COMMON     := $(call find_files,common,*.c)
SUPERVISOR := $(filter-out %/main.c,$(call find_files,supervisor,*.c))
LIBDROVER  := $(call find_files,worker/common worker/src,*.c)
SOURCE     := $(call find_files,common supervisor worker,*.c)
ALL_C      := $(SOURCE) $(call find_files,packaging tests,*.c)
PRELOAD    := $(patsubst worker/%,$(BUILD)/%,$(wildcard worker/node/*.js worker/node/package.json)) \
              $(BUILD)/node/addon.node

get_programs  = $(patsubst %.c,$(BUILD)/%,$(wildcard $(1)))
UNIT_TESTS   := $(call get_programs,tests/unit/test_*.c)
SYSTEM_TESTS := $(call get_programs,tests/system/test_*.c)
APP_TESTS    := $(call get_programs,tests/apps/test_*.c)
FIXTURES     := $(call get_programs,tests/fixtures/*.c)

# ---- Build

# Every package ships SHIPPED_PROGRAMS, in lib/drover. PROGRAMS are also linked from bin.
PROGRAMS         := drover droverd drover-demo
SHIPPED_PROGRAMS := $(PROGRAMS) drover-tools drover-dashboard drover-serve

all: $(addprefix $(BUILD)/,$(SHIPPED_PROGRAMS) libdrover.a libdrover.so) $(PRELOAD)

# Every C file of the product and the tests, without linking.
objects: $(call get_objects,$(filter-out worker/node/%,$(ALL_C)))

# In `make deps run`, nothing may be compiled before its headers are installed.
check-compiler: $(filter deps,$(MAKECMDGOALS))
	@scripts/check-compiler $(CC)

# The diagnostics are kept for lint-warnings.
$(BUILD)/obj/%.o: %.c | check-compiler
	@mkdir -p $(@D)
	$(call step,CC)$(COMPILE) $(WARNINGS) -MMD -MP -c $< -o $@ 2>$@.log; status=$$?; cat $@.log >&2; exit $$status

$(BUILD)/obj/llhttp/%.o: | check-compiler
	@mkdir -p $(@D)
	$(call step,CC)$(COMPILE) -c /usr/share/llhttp/$*.c -o $@

$(BUILD)/obj/common.a: $(call get_objects,$(COMMON)) $(LLHTTP_OBJECTS)
$(BUILD)/obj/supervisor.a: $(call get_objects,$(SUPERVISOR))
$(BUILD)/obj/harness.a: $(call get_objects,$(wildcard tests/harness/*.c))
$(BUILD)/obj/%.a:
	@rm -f $@
	$(call step,AR)$(AR) qcs $@ $^

INTERNALS := $(BUILD)/obj/supervisor.a $(BUILD)/obj/common.a

$(BUILD)/drover: $(call get_objects,supervisor/cli/main.c) $(INTERNALS)
	$(call step,LINK)$(LINK) -pie $^ $(CLI_LIBS) -o $@

$(BUILD)/drover-dashboard: $(call get_objects,supervisor/dashboard/main.c) $(INTERNALS)
	$(call step,LINK)$(LINK) -pie $^ $(DASHBOARD_LIBS) -lmicrohttpd -lm -o $@

$(BUILD)/drover-tools: $(call get_objects,supervisor/tools/main.c) $(INTERNALS)
	$(call step,LINK)$(LINK) -pie $^ $(TOOLS_LIBS) -o $@

# supervisor/base/allocator.c and transaction.h explain why it wraps the allocator and close.
$(BUILD)/droverd: $(call get_objects,supervisor/daemon/main.c) $(INTERNALS)
	$(call step,LINK)$(LINK) -pie $^ $(patsubst %,-Xlinker --wrap=%,malloc calloc realloc reallocarray strdup strndup close) \
	    $(PRIMARY_LIBS) -o $@

# One object whose hidden symbols are made local, so that the static library too exports only drover_*.
$(BUILD)/obj/libdrover.o: $(call get_objects,$(LIBDROVER)) $(BUILD)/obj/common.a
	$(call step,LINK)$(LD) -r $^ -o $@ && $(OBJCOPY) --wildcard --keep-global-symbol='drover_*' $@

$(BUILD)/libdrover.a: $(BUILD)/obj/libdrover.o
	$(call step,AR)$(AR) rcs $@ $^

$(BUILD)/libdrover.so: $(BUILD)/obj/libdrover.o
	$(call step,LINK)$(LINK) -shared -Wl,-soname,libdrover.so.0 $^ $(WORKER_LIBS) -o $@
	@ln -sf libdrover.so $@.0

$(BUILD)/drover-demo: $(call get_objects,$(wildcard worker/demo/*.c)) $(BUILD)/libdrover.a
	$(call step,LINK)$(LINK) -pie $^ $(WORKER_LIBS) -o $@

# It uses functions of libdrover that the library does not export.
$(BUILD)/drover-serve: $(call get_objects,$(wildcard worker/serve/*.c) $(LIBDROVER)) $(BUILD)/obj/common.a
	$(call step,LINK)$(LINK) -pie $^ $(WORKER_LIBS) -o $@

# Node cannot load a sanitized object, so the addon shares none with the rest.
ADDON := $(wildcard worker/node/addon/*.c worker/common/*.c) common/buffer.c common/error.c common/fdpass.c
$(BUILD)/node/addon.node: $(ADDON) $(wildcard worker/node/addon/*.h worker/common/*.h common/*.h) | check-compiler
	@mkdir -p $(@D)
	$(call step,CC)$(filter-out -fsanitize=%,$(COMPILE) $(WARNINGS) $(LDFLAGS)) -shared -pthread \
	    -Wl,-z,relro,-z,now,-z,nodelete,--gc-sections $(ADDON) -o $@

$(BUILD)/node/%: worker/node/% | check-compiler
	$(call step,COPY)install -D -m 644 $< $@

-include $(call find_files,$(BUILD)/obj,*.d)

deps:
	@scripts/deps build test

run: all
	$(BUILD)/drover run $(BUILD)/drover-demo --workers auto --listen 127.0.0.1:8080

DEMO_LAB := $(BUILD)/drover-demo --listen 127.0.0.1:8080 --yes

drill: all
	$(BUILD)/drover drill $(DEMO_LAB) --workers 2 --hang-timeout 3s --rate 1000 --block-path '/block?ms=1000' \
	    --html $(BUILD)/drill.html --junit $(BUILD)/drill.xml

compare: all
	@scripts/deps compare
	$(BUILD)/drover compare $(DEMO_LAB) --workers 1,2,4 --duration 500ms --html $(BUILD)/compare.html

docs: all
	$(BUILD)/drover manual > docs/commands.md
	sed -i '/^<!-- .make docs/q' docs/configuration.md
	$(BUILD)/drover reference >> docs/configuration.md

clean:
	rm -rf $(BUILD)

# ---- Install. It writes nothing in $(BUILD), which may be another user's.

ROOT  := $(DESTDIR)$(PREFIX)
LIBS  := $(DESTDIR)$(LIBDIR)
SHARE := $(ROOT)/share
UNITS := drover.service drover@.service drover.socket
COMPLETIONS_bash := $(SHARE)/bash-completion/completions/drover
COMPLETIONS_zsh  := $(SHARE)/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)/_drover
COMPLETIONS_fish := $(SHARE)/fish/vendor_completions.d/drover.fish
RPATH := -Wl,-rpath,$${libdir}

# Installs standard input as a file.
install_stdin = install -D -m 644 /dev/stdin "$(1)"
# A unit of systemd/, for the drover in another directory.
print_unit = sed 's|=/usr/bin/|=$(2)/|' systemd/$(1)

define newline


endef

# The files that work under any prefix.
install-relocatable: $(addprefix $(BUILD)/,$(SHIPPED_PROGRAMS)) $(PRELOAD)
	install -D -t "$(ROOT)/lib/drover" $(addprefix $(BUILD)/,$(SHIPPED_PROGRAMS))
	install -D -m 644 -t "$(ROOT)/lib/drover/node" $(PRELOAD)
	install -d "$(ROOT)/bin" "$(SHARE)/man/man1"
	ln -sf $(addprefix ../lib/drover/,$(PROGRAMS)) "$(ROOT)/bin"
	umask 022 && $(BUILD)/drover manual "$(SHARE)/man/man1"
	$(foreach s,bash zsh fish,$(BUILD)/drover completions $s | $(call install_stdin,$(COMPLETIONS_$s))$(newline))
	install -D -m 644 -t "$(SHARE)/doc/drover/docs" docs/*.md
	install -D -m 644 -t "$(SHARE)/doc/drover/conf" conf/*.*

install: all install-relocatable
	install -D -m 644 -t "$(ROOT)/include" worker/include/drover.h
	install -D -m 644 -t "$(LIBS)" $(BUILD)/libdrover.a $(BUILD)/libdrover.so.0
	ln -sf libdrover.so.0 "$(LIBS)/libdrover.so"
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|; s|@LLHTTP@|$(LLHTTP_LIBS)|' \
	    -e 's|@RPATH@|$(if $(filter /usr /usr/local,$(PREFIX)),,$(RPATH))|' \
	    worker/libdrover.pc.in | $(call install_stdin,$(LIBS)/pkgconfig/libdrover.pc)
	ln -sf libdrover.pc "$(LIBS)/pkgconfig/drover.pc"
	$(foreach u,$(UNITS),$(call print_unit,$u,$(PREFIX)/bin) | $(call install_stdin,$(ROOT)/lib/systemd/system/$u)$(newline))
	$(call print_unit,user/drover.service,$(PREFIX)/bin) | $(call install_stdin,$(ROOT)/lib/systemd/user/drover.service)
	install -D -m 644 systemd/drover.sysusers "$(ROOT)/lib/sysusers.d/drover.conf"
	if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ] && [ "$(PREFIX)" = /usr/local ]; then ldconfig; fi

uninstall:
	rm -rf "$(ROOT)/lib/drover" "$(SHARE)/doc/drover"
	rm -f $(foreach f,$(addprefix bin/,$(PROGRAMS)) include/drover.h lib/sysusers.d/drover.conf \
	    $(addprefix lib/systemd/,user/drover.service $(addprefix system/,$(UNITS))),"$(ROOT)/$f")
	rm -f $(foreach f,libdrover.a libdrover.so libdrover.so.0 pkgconfig/libdrover.pc pkgconfig/drover.pc,"$(LIBS)/$f")
	rm -f "$(SHARE)"/man/man1/drover.1 "$(SHARE)"/man/man1/drover-*.1 $(foreach s,bash zsh fish,"$(COMPLETIONS_$s)")

# Builds in a copy, because dpkg-buildpackage writes all over its tree and beside it. The copy keeps its objects.
deb:
	@scripts/deps build deb
	mkdir -p $(BUILD)/deb/drover
	find $(BUILD)/deb/drover -mindepth 1 -maxdepth 1 ! -name build -exec rm -r {} +
	cp -a Makefile *.md common conf debian docs scripts supervisor systemd worker $(BUILD)/deb/drover
	cd $(BUILD)/deb/drover && env -u MAKEFLAGS -u BUILD dpkg-buildpackage --build=binary --no-sign --no-pre-clean

# ---- The tarball and the npm packages. Their programs are built in DIST_WORK, with static libraries.

DIST_WORK := $(BUILD)/dist/work

dist:
	@scripts/deps build dist
	@$(MAKE) --no-print-directory BUILD=$(DIST_WORK) SANITIZE= $(DIST_WORK)/libraries/complete
	@rm -rf $(DIST_WORK)/root
	@$(MAKE) --no-print-directory dist-packages BUILD=$(DIST_WORK) SANITIZE= DESTDIR=$(DIST_WORK)/root PREFIX= \
	    DIST_OUTPUT=$(BUILD)/dist

$(BUILD)/libraries/complete: packaging/build-libraries | check-compiler
	@CC='$(CC)' $< $(@D) && touch $@

ifdef DIST_OUTPUT
GLIBC_COMPAT := $(call get_objects,packaging/glibc_compat.c)
override LDFLAGS += -L$(BUILD)/libraries/lib

$(addprefix $(BUILD)/,$(SHIPPED_PROGRAMS) obj/drover-dashboard.o): $(GLIBC_COMPAT)
# New libraries relink every program.
$(GLIBC_COMPAT): $(BUILD)/libraries/complete

# drover-dashboard without libmicrohttpd, whose licence requires that users can relink it.
$(BUILD)/obj/drover-dashboard.o: $(call get_objects,supervisor/dashboard/main.c) $(INTERNALS)
	$(call step,LINK)$(CC) -r -Wl,--strip-debug,--gc-sections,--undefined=main $(LDFLAGS) $^ $(DASHBOARD_LIBS) -o $@

dist-packages: install-relocatable $(BUILD)/obj/drover-dashboard.o
	@packaging/build-packages $(VERSION) $(BUILD) $(DIST_OUTPUT)
endif

# ---- Tests

$(BUILD)/tests/fixtures/%: $(BUILD)/obj/tests/fixtures/%.o $(BUILD)/libdrover.a $(BUILD)/obj/common.a
	@mkdir -p $(@D)
	$(call step,LINK)$(LINK) $^ $(WORKER_LIBS) -o $@

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/obj/harness.a $(INTERNALS)
	@mkdir -p $(@D)
	$(call step,LINK)$(LINK) $(filter %.o,$^) $(filter %.a,$^) $(PRIMARY_LIBS) $(TOOLS_LIBS) -lcmocka -o $@

fixtures: $(FIXTURES)

.PHONY: test-programs
test-programs: all fixtures $(UNIT_TESTS) $(SYSTEM_TESTS)

# These start first, so that none is left running alone at the end.
SLOW_TESTS := $(addprefix $(BUILD)/tests/system/test_,primary_crash reload lifecycle canary plain_deploys scaling)

test: test-programs
	@tests/run $(BUILD) $(SLOW_TESTS) $(filter-out $(SLOW_TESTS),$(SYSTEM_TESTS)) $(UNIT_TESTS)

# Some of these run system tests again, on other versions of Node.
test-apps: all fixtures $(APP_TESTS) $(SYSTEM_TESTS)
	@for setup in tests/apps/setup-*; do $$setup $(BUILD) || exit; done
	@TEST_LIMIT=$${TEST_LIMIT:-1800} tests/run $(BUILD) $(APP_TESTS)

test-vm: deb fixtures $(call get_programs,tests/vm/test_*.c) $(BUILD)/tests/system/test_container
	lintian --fail-on error,warning $(BUILD)/deb/drover_$(VERSION)_*.changes
	@tests/vm/setup $(BUILD)/vm
	@tests/vm/run $(BUILD)

# Needs root, for its bare root file system.
test-dist: all dist deb $(BUILD)/tests/dist/test_packages
	@tests/dist/setup $(BUILD)
	@TEST_LIMIT=$${TEST_LIMIT:-1800} tests/run $(BUILD) $(BUILD)/tests/dist/test_packages

soak: all fixtures $(BUILD)/tests/soak/soak
	@TEST_LIMIT=86400 tests/run $(BUILD) $(BUILD)/tests/soak/soak

# ---- Fuzzing

FUZZ_SECONDS ?= 3
FUZZERS      := $(call get_programs,tests/fuzz/fuzz_*.c)
FUZZED       := $(filter-out $(addprefix supervisor/,bridge/% client/% dashboard/% history/% lab/% cli/% deploy/% tools/%),$(SUPERVISOR)) \
                $(addprefix supervisor/client/,format.c javascript_json.c saved_apps.c)

# The pointer-overflow check rejects a null pointer plus 0, which is the end of an empty array.
fuzz: FUZZ_GOAL := run-fuzzers
fuzzers: FUZZ_GOAL := link-fuzzers
fuzz fuzzers:
	@scripts/deps build fuzz
	@$(MAKE) --no-print-directory $(FUZZ_GOAL) BUILD=$(BUILD)/fuzz CC=clang-$(CLANG_VERSION) WARNINGS=-w \
	    SANITIZE=address,undefined,fuzzer-no-link CFLAGS='-O1 -gline-tables-only -fno-sanitize=pointer-overflow'

.PHONY: fuzzers link-fuzzers run-fuzzers $(FUZZERS:=.run)
link-fuzzers: $(FUZZERS)
run-fuzzers: $(FUZZERS:=.run)

$(FUZZERS:=.run): %.run: %
	@tests/fuzz/run $< $(FUZZ_SECONDS)

$(BUILD)/obj/fuzzed.a: $(call get_objects,$(FUZZED))

# Each __wrap_NAME that a target's objects define replaces NAME.
$(FUZZERS): $(BUILD)/%: $(BUILD)/obj/%.o $(call get_objects,tests/fuzz/fuzz.c tests/fuzz/syscall_stubs.c tests/fuzz/mutator.c) \
                        $(BUILD)/obj/fuzzed.a $(BUILD)/obj/common.a
	@mkdir -p $(@D)
	$(call step,LINK)$(LINK) -fsanitize=fuzzer $(filter %.o,$^) $(filter %.a,$^) $$(nm $(filter %.o,$^) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p') \
	    $(PRIMARY_LIBS) $(CLI_LIBS) -lm -o $@

$(filter %_native_ipc %_node_ipc %_control %_snapshot,$(FUZZERS)): $(call get_objects,tests/fuzz/fake_primary.c)

$(BUILD)/tests/fuzz/fuzz_pm2_bridge: $(call get_objects,$(patsubst %,supervisor/%.c,cli/environment cli/pm2_process client/targets \
    $(addprefix bridge/,app_file bus_events frame operations peer primary_client rpc)))
$(BUILD)/tests/fuzz/fuzz_serve: $(call get_objects,$(wildcard worker/serve/request_*.c) worker/serve/media_type.c)

# The second target includes the sources that it leaves out here.
$(BUILD)/tests/fuzz/fuzz_libdrover_%: CLI_LIBS += $(WORKER_LIBS)
$(BUILD)/tests/fuzz/fuzz_libdrover_http: $(call get_objects,tests/fuzz/libdrover_app.c $(LIBDROVER))
$(BUILD)/tests/fuzz/fuzz_libdrover_ipc: $(call get_objects,tests/fuzz/libdrover_app.c \
    $(filter-out $(addprefix worker/src/,drain.c core/ipc_channel.c jobs/periodic.c net/server.c),$(LIBDROVER)))

# ---- Benchmarks

$(BUILD)/tests/bench/bench: $(call get_objects,$(wildcard tests/bench/*.c))

bench: all dist fixtures $(BUILD)/tests/bench/bench
	@tests/bench/setup $(BUILD)
	$(BUILD)/tests/bench/bench $(if $(ROWS),'$(ROWS)')

# ---- Lint

lint: lint-layers lint-model lint-format lint-tidy lint-warnings lint-shell lint-js lint-units

FORMATTED := $(ALL_C) $(call find_files,common supervisor worker tests,*.h)

format:
	@clang-format-$(CLANG_VERSION) -i $(FORMATTED)

lint-format:
	@clang-format-$(CLANG_VERSION) --dry-run -Werror $(FORMATTED)

lint-tidy: $(patsubst %.c,$(BUILD)/lint/%.tidy,$(ALL_C))

$(BUILD)/lint/%.tidy: %.c $(BUILD)/obj/%.o .clang-tidy
	$(call step,TIDY)clang-tidy-$(CLANG_VERSION) --quiet $< -- $(LANGUAGE) 2>/dev/null
	@mkdir -p $(@D) && touch $@

# grep exits 1 only if every log exists and is empty.
lint-warnings: $(call get_objects,$(ALL_C))
	@grep -h . $(^:=.log); [ $$? = 1 ]

lint-layers: $(call get_objects,$(filter-out worker/node/%,$(SOURCE)))
	scripts/check-layers $(BUILD)/obj

lint-model: $(call get_objects,$(SUPERVISOR) $(filter supervisor/daemon/%,$(SOURCE)))
	@scripts/check-model $(BUILD)/obj $(CC) $(LANGUAGE)

lint-shell:
	shellcheck $$(git grep -lE '^#!.*/(env )?(ba)?sh$$' -- ':!*.c' ':!*.md')

# systemd-analyze only warns of a key that it does not know, so any output is a failure.
lint-units: $(BUILD)/drover
	@mkdir -p $(BUILD)/lint/units/user
	$(foreach u,$(UNITS) user/drover.service,$(call print_unit,$u,$(abspath $(BUILD))) > $(BUILD)/lint/units/$u$(newline))
	$(BUILD)/drover startup --print > $(BUILD)/lint/units/drover-startup.service
	cd $(BUILD)/lint/units && ! (systemd-analyze verify --man=no ./*.* || echo failed) 2>&1 | grep .
	cd $(BUILD)/lint/units && ! (systemd-analyze verify --man=no user/* || echo failed) 2>&1 | grep .

lint-js: node_modules/.package-lock.json
	npm run --silent lint

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund
