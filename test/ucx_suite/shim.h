/*
 * Goes in front of each file of UCX's own test suite, whose transports are fixed in
 * macros. Every suite that UCX runs over tcp runs over crypto instead, and no other.
 */

#include <ucp/ucp_test.h>
#include <uct/uct_test.h>

inline bool shim_includes_tcp(const std::string &tls)
{
    return (("," + tls + ",").find(",tcp,") != std::string::npos) || (tls == "all");
}

template <typename Suite>
std::vector<ucp_test_param> shim_ucp_params(const std::string &tls)
{
    return !shim_includes_tcp(tls) ? std::vector<ucp_test_param>()
                                   : enum_test_params<Suite>("crypto");
}

#undef UCP_INSTANTIATE_TEST_CASE_TLS
#define UCP_INSTANTIATE_TEST_CASE_TLS(_suite, _name, _tls) \
    INSTANTIATE_TEST_SUITE_P(_name, _suite,                \
                             testing::ValuesIn(shim_ucp_params<_suite>(_tls)));

#undef _UCT_INSTANTIATE_TEST_CASE
#define _UCT_INSTANTIATE_TEST_CASE(_suite, _name)     \
    INSTANTIATE_TEST_SUITE_P(                         \
            _name, _suite,                            \
            testing::ValuesIn(_suite::enum_resources( \
                    shim_includes_tcp(UCS_PP_QUOTE(_name)) ? "crypto" : "none")));
