# rpmbuild -tb --define 'ucx_source /path/to/ucx-VERSION' ucx-crypto-VERSION.tar.gz
# For the collectives, first load the module of each MPI.

%global ucx_version %(grep UCT_VERNO_STRING %{_includedir}/uct/api/version.h | cut -d '"' -f 2)

Name:          ucx-crypto
Version:       0.1.0
Release:       1%{?dist}
Summary:       Encryption for the traffic between the hosts of an MPI job
License:       BSD-3-Clause
Source0:       %{name}-%{version}.tar.gz
BuildRequires: gcc gcc-c++ make pkgconfig ucx ucx-devel openssl-devel >= 3.0
Requires:      ucx = %{ucx_version}

%description
A plugin for UCX that encrypts with AES-GCM, over TCP and RDMA, with no change
to the application, MPI or UCX. It works only with the build of UCX that it
was compiled against.

%prep
%setup -q

%build
%configure --with-ucx-source='%{?ucx_source}' \
    --without-boringssl --without-sodium --without-cryptopp
%make_build

%install
%make_install

%files
%license LICENSE
%doc README.md CHANGELOG.md docs/*.md
%{_bindir}/ucx-crypto
%{_libdir}/ucx/*crypto*
%{_datadir}/ucx-crypto
%{_mandir}/man1/ucx-crypto.1*
