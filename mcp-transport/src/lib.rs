//! Both ends of every Model Context Protocol transport for Tandem.
