/* A test that adapts to tcp, or skips it, does the same for crypto. */

#define has_transport(_name) \
    has_transport((std::string(_name) == "tcp") ? "crypto" : (_name))
