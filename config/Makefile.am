# What a site installs, with this installation's paths filled in.

site_scripts = config/site/slurm-hook
site_files   = \
    config/site/modulefile \
    config/site/openmpi-mca-params-override.conf \
    config/site/prte-mca-params.conf \
    config/site/ucx.conf

pkgdata_DATA    = $(site_files)
pkgdata_SCRIPTS = $(site_scripts)
CLEANFILES     += $(site_files) $(site_scripts)

$(site_files) $(site_scripts): %: %.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && sed -e 's|[@]bindir@|$(bindir)|' \
	    -e 's|[@]mandir@|$(mandir)|' -e 's|[@]pkgdatadir@|$(pkgdatadir)|' \
	    -e 's|[@]version@|$(VERSION)|' $< >$@
