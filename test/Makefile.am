# 'make test-programs' builds what the tests and the benchmark run. The tests
# themselves need the test bed: see ./setup test.

test_programs = $(check_LTLIBRARIES)

helper_programs = test/bed/capture bench/socket_bench

EXTRA_PROGRAMS = $(helper_programs)
CLEANFILES    += $(EXTRA_PROGRAMS)

bench_socket_bench_SOURCES = bench/socket_bench.c bench/measure.h
bench_socket_bench_LDADD   = libchannel.la
bench_socket_bench_LDFLAGS = $(AM_LDFLAGS) -no-install

check_LTLIBRARIES              = test/apps/libfaults.la test/apps/libfailing.la
test_apps_libfaults_la_SOURCES = test/apps/damage.c test/apps/faults.c test/apps/faults.h \
                                 test/apps/watch_registration.c
test_apps_libfaults_la_LIBADD  = $(OPENSSL_LIBS) -ldl
test_apps_libfaults_la_LDFLAGS = $(AM_LDFLAGS) -avoid-version -rpath /nowhere

test_apps_libfailing_la_SOURCES = test/apps/failing.c
test_apps_libfailing_la_LIBADD  = -ldl
test_apps_libfailing_la_LDFLAGS = $(test_apps_libfaults_la_LDFLAGS)

if HAVE_GTEST
check_PROGRAMS = test/unit/channel test/unit/transport test/unit/scale test/unit/ucp \
                 test/unit/tamper
test_programs += $(check_PROGRAMS)

# The one that needs no test bed.
TESTS = test/unit/channel

test_unit_channel_CFLAGS  = $(AM_CFLAGS)
test_unit_channel_LDADD   = libchannel.la $(GTEST_LIBS)
test_unit_channel_LDFLAGS = $(AM_LDFLAGS) -no-install -Wl,--wrap=getsockopt
test_unit_channel_SOURCES = \
    test/unit/aead_test.cc \
    test/unit/channel_test.cc \
    test/unit/common.h \
    test/unit/pulse_test.cc \
    test/unit/side.h \
    src/uct/crypto/link/pulse.c

peer_sources = test/unit/common.h test/unit/peer.cc test/unit/peer.h

# Not linked with the plugin: the tests preload the real module.
test_unit_transport_LDADD   = $(UCX_LIBS) $(OPENSSL_LIBS) $(GTEST_LIBS) -ldl
test_unit_transport_LDFLAGS = $(AM_LDFLAGS) -export-dynamic -no-install
test_unit_transport_SOURCES = $(peer_sources) test/unit/model_test.cc \
                              test/unit/transport_test.cc

test_unit_scale_LDADD   = $(test_unit_transport_LDADD)
test_unit_scale_LDFLAGS = $(test_unit_transport_LDFLAGS)
test_unit_scale_SOURCES = $(peer_sources) test/unit/scale_test.cc

relay_sources = $(peer_sources) test/unit/relay.cc test/unit/relay.h

test_unit_tamper_LDADD   = $(test_unit_transport_LDADD)
test_unit_tamper_LDFLAGS = $(test_unit_transport_LDFLAGS)
test_unit_tamper_SOURCES = $(relay_sources) test/unit/tamper_test.cc

test_unit_ucp_LDADD   = $(test_unit_transport_LDADD)
test_unit_ucp_LDFLAGS = $(test_unit_transport_LDFLAGS)
test_unit_ucp_SOURCES = $(peer_sources) test/unit/ucp_test.cc test/unit/worker.cc \
                        test/unit/worker.h

# For a build with clang and --enable-sanitizer=fuzzer-no-link.
EXTRA_PROGRAMS += test/fuzz/fuzz

test_fuzz_fuzz_LDADD   = libuct_crypto.la libchannel.la $(test_unit_transport_LDADD)
test_fuzz_fuzz_LDFLAGS = $(test_unit_transport_LDFLAGS) -fsanitize=fuzzer -Wl,--no-as-needed
test_fuzz_fuzz_SOURCES = $(relay_sources) test/fuzz/fuzz.cc
endif

mpi_apps       = test/apps/collectives test/apps/marker test/apps/situations
mpi_programs   = $(mpi_apps) bench/mpi_bench
mpich_programs = $(mpi_apps:=-mpich)

CLEANFILES  += $(mpi_programs) $(mpich_programs)

MPI_COMPILE = $(MKDIR_P) $(@D) && $(1) $(CFLAGS) -Wall -pthread -o $@ $<

$(mpi_programs): %: %.c
	$(AM_V_CCLD)$(call MPI_COMPILE,$(MPICC))

bench/mpi_bench: bench/measure.h

$(mpich_programs) $(mpi_apps): test/apps/payload.h

$(mpich_programs): %-mpich: %.c
	$(AM_V_CCLD)$(call MPI_COMPILE,mpicc.mpich)

mpi-programs: $(mpi_programs) $(helper_programs)
mpich-programs: $(mpich_programs)
test-programs: $(test_programs)

# For clang-tidy.
print-cppflags:
	$(info $(ucx_crypto_CPPFLAGS) $(CPPFLAGS))@:

.PHONY: mpi-programs mpich-programs test-programs print-cppflags
