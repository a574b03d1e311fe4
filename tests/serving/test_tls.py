"""PostgreSQL over TLS, on loopback."""

import os
import socket
import subprocess

import pytest
from support import postgres
from support.programs import need

import coldboot

pytestmark = pytest.mark.system


def certificate(key, public):
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", public]
    subprocess.run(command, check=True, capture_output=True)


@pytest.fixture(scope="module")
def server():
    """It takes nothing but TLS on its port."""
    need("openssl")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with postgres.Server() as server:
        server.stop()
        certificate(key := server.data / "server.key", server.data / "server.crt")
        os.chown(key, server.data.stat().st_uid, -1)
        with open(server.data / "pg_hba.conf", "a") as file:
            file.write("hostssl all postgres 127.0.0.1/32 trust\n")
        with open(server.data / "postgresql.conf", "a") as file:
            file.write(f"ssl = on\nlisten_addresses = '127.0.0.1'\nport = {port}\n")
        server.start()
        server.address = f"postgresql://postgres@127.0.0.1:{port}/postgres?workspace=w"
        yield server


def test_large_values_tenants_and_a_restart_go_through_a_verified_connection(server, folder):
    url, text = f"{server.address}&sslmode=verify-full&sslrootcert={server.data}/server.crt", os.urandom(400_000).hex()
    with coldboot.open(folder, store=url) as ws, ws.tenants.open("ada") as ada:
        ada.kv.put("long", text)
        server.restart()
        assert ada.kv.get("long").value == text and ada.effects.once("k", int) == 0 and ada.journal.verify().ok


def test_a_server_with_another_certificate_is_refused(server, folder):
    certificate(folder / "other.key", folder / "other.crt")
    with pytest.raises(coldboot.StoreError, match=r"was refused.*certificate verify failed"):
        coldboot.open(folder, store=f"{server.address}&sslmode=verify-full&sslrootcert={folder}/other.crt")


def test_a_connection_without_tls_is_refused(server, folder):
    with pytest.raises(coldboot.StoreError, match=r"was refused.*no encryption"):
        coldboot.open(folder, store=f"{server.address}&sslmode=disable")
