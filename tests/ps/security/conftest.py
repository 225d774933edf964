import pytest

from ps.security.identity import establish_identity
from ps.settings import Settings

UNSET = dict.fromkeys(("http", "tls_cert", "tls_key", "tls_ca", "token_file", "credentials_dir"))
USUAL = {"listen": "127.0.0.1:0", "tls": True, "tls_names": (), "shared_memory": False}


@pytest.fixture
def establish(tmp_path):
    def establish(**options):
        fixed = {"state_dir": tmp_path, "max_dataset_bytes": 1, "keep_data_hours": 1}
        return establish_identity(Settings(**(UNSET | USUAL | fixed | options)))

    return establish
