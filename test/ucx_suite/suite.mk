# Compiles UCX's own GoogleTest suite, unchanged, against the installed UCX.
#
#   usage: make -f suite.mk SOURCE=UCX_SOURCE PLUGIN_BUILD=FOLDER

here  := $(dir $(lastword $(MAKEFILE_LIST)))
suite := $(SOURCE)/test/gtest

# Left out, since they do not go through a network transport: the files on memory
# domains, shared memory, tag offload, GPU memory, statistics and UCP's own settings.
# Also those that time, and those on the atomics of UCT, which crypto does not offer.
tests := $(addprefix uct/, uct_test uct_p2p_test test_event test_fence test_flush \
             test_many2one_am test_p2p_am test_p2p_err test_p2p_mix test_p2p_rma \
             test_peer_failure test_pending test_progress test_uct_ep test_zcopy_comp) \
         $(addprefix ucp/, ucp_test ucp_datatype test_ucp_am test_ucp_atomic test_ucp_ep \
             test_ucp_fence test_ucp_memheap test_ucp_peer_failure test_ucp_rma \
             test_ucp_rma_mt test_ucp_sockaddr test_ucp_stream test_ucp_tag \
             test_ucp_tag_cancel test_ucp_tag_match test_ucp_tag_mt test_ucp_tag_probe \
             test_ucp_tag_xfer test_ucp_wakeup test_ucp_wireup test_ucp_worker)
common := $(addprefix common/, main mem_buffer test test_helpers \
              $(addprefix googletest/gtest, -death-test -filepath -matchers -port \
                  -printers -test-part -typed-test) googletest/gtest)

# The first two define has_transport(), and the third would change settings of tcp.
not_as_tcp := %/uct_test.o %/ucp_test.o %/test_many2one_am.o

CXXFLAGS := -std=c++11 -w -fopenmp -fno-strict-aliasing -D_GNU_SOURCE -DHAVE_CONFIG_H \
            -DCPU_FLAGS='""' -DGTEST_DONT_DEFINE_FAIL=0 -DTOP_SRCDIR='"$(SOURCE)"' \
            -I$(PLUGIN_BUILD)/include/ucx -I$(SOURCE)/src -I$(SOURCE)/test -I$(suite) \
            -I$(suite)/common/googletest

# The suite only compares the address of that function of the verbs module.
gtest: $(tests:=.o) $(common:=.o)
	$(CXX) -fopenmp -o $@ $^ -lucp -luct -lucs -lucm -ldl -Wl,--defsym=uct_ud_iface_flush=main

# Compiling it once saves most of the time.
shim.h.gch: $(here)shim.h
	cp $< shim.h
	$(CXX) $(CXXFLAGS) -x c++-header -o $@ shim.h

$(tests:=.o): private CXXFLAGS += -include shim.h
$(tests:=.o): shim.h.gch
$(filter-out $(not_as_tcp), $(tests:=.o)): private CXXFLAGS += -include $(here)as_tcp.h

$(tests:=.o) $(common:=.o): %.o: $(suite)/%.cc
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -c -o $@ $<
