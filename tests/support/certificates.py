"""TLS certificates for tests."""

import subprocess


def certificate(folder, name, hosts=()):
    """Makes a self-signed certificate for 127.0.0.1 and `hosts`. Returns its path and its key's."""
    names = ",".join(["IP:127.0.0.1", *(f"DNS:{host}" for host in hosts)])
    key, cert = folder / f"{name}.key", folder / f"{name}.pem"
    words = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    words += ["-noenc", "-subj", f"/CN={name}", "-addext", f"subjectAltName={names}"]
    subprocess.run([*words, "-keyout", key, "-out", cert], check=True, capture_output=True)
    return cert, key
