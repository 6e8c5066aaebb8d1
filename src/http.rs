//! The HTTP client that every download uses.

use std::time::Duration;

use ureq::Agent;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};

/// Trusts the system's certificates, as a company's proxy needs, and never carries a token to another host.
pub(crate) fn agent() -> Agent {
    Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .user_agent(concat!("wherefore/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(Duration::from_secs(20)))
        // A mirror may fetch a large file whole before it sends the first byte.
        .timeout_per_read(Some(Duration::from_secs(300)))
        .build()
        .into()
}
