"""HTTP concerns that all routes share: access control, parameters, uploads, headers and errors."""
