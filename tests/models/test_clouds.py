"""Bedrock, Vertex AI and Azure, against a loopback server that checks each one's path and authorisation."""

import hashlib
import hmac
import json
import os
import re
from urllib.parse import parse_qs, unquote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from shoal.config.schema.run import Config, ModelConfig
from shoal.core.conversation import Usage
from shoal.core.errors import UsageError
from shoal.models.catalog import key_variables, resolve_model
from shoal.models.role_models import resolve_role_model
from shoal.sandbox.mounts.plan import Layer, plan_mounts
from shoal.sandbox.mounts.project_tools import ProjectTools
from shoal.sandbox.process.environment import allowed_variables
from tests.models.test_adapter import ask, converse, failure
from tests.support.server import KEY, Answer, ModelServer, call, http_error, say
from tests.support.server_http import Response
from tests.support.variants import slow

BEDROCK = "bedrock:global.anthropic.claude-opus-5-5"
AWS = {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret", "AWS_SESSION_TOKEN": "dummySession+/="}
TOKEN = "ya29.dummy-token"
VERTEX = r"/v1(?:beta1)?/projects/mine/locations/global/publishers"


class Cloud(ModelServer):
    """The strict server behind each cloud's own paths, and Google's token service."""

    token_status, tokens_given = 200, 0

    def respond(self, target, headers, data):
        path, _, query = target.partition("?")
        if path == "/token":
            assert parse_qs(data.decode())["assertion"]
            self.tokens_given += 1
            given = {"access_token": TOKEN, "expires_in": 3600}
            return reply(self.token_status, given if self.token_status == 200 else {"error": "invalid_grant"})
        body, bearer = json.loads(data), headers.get("authorization", "").removeprefix("Bearer ")
        if path == "/anthropic/v1/messages":
            if "x-amz-date" in headers and not is_signed(path, query, headers, data):
                echo = f"The Canonical String should have been\nx-amz-security-token:{headers['x-amz-security-token']}"
                return reply(403, {"message": echo})
            assert headers["anthropic-version"] == "2023-06-01" or "anthropic." not in body["model"]
            target, key = "/v1/messages", KEY if "x-amz-date" in headers else headers.get("x-api-key")
        elif found := re.fullmatch(f"{VERTEX}/anthropic/models/(.+):streamRawPredict", unquote(path)):
            assert body.pop("anthropic_version") and "model" not in body
            data = json.dumps(body | {"model": found[1]}).encode()
            target, key = "/v1/messages", KEY if bearer == TOKEN else bearer
        elif found := re.fullmatch(f"{VERTEX}/google/(models/.+)", path):
            assert "x-goog-api-key" not in headers
            target, key = f"/v1beta/{found[1]}?{query}", KEY if bearer == TOKEN else bearer
        elif path.startswith("/openai/v1/"):
            target, key = path.removeprefix("/openai"), bearer
        else:
            return reply(404, {"message": path})
        self.sent = headers
        keys = {"x-api-key": key, "x-goog-api-key": key, "authorization": f"Bearer {key}"}
        return super().respond(target, headers | {"anthropic-version": "2023-06-01"} | keys, data)


def reply(status, body):
    return Response(status, [(0, json.dumps(body))], Answer())


def is_signed(path, query, headers, data):
    """Signature Version 4, over the request as it arrived."""
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=dummy-id/(\d{8}/eu-west-1/bedrock/aws4_request), "
        r"SignedHeaders=(.+), Signature=(.+)",
        headers["authorization"],
    ).groups()
    lines = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    request = "\n".join(["POST", path, query, lines, names, hashlib.sha256(data).hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(request.encode()).hexdigest()])
    key = b"AWS4dummy-secret"
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


@pytest.fixture(scope="module")
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


@pytest.fixture
def cloud(monkeypatch, tmp_path, private_key):
    """Every cloud's address leads to this server, and every credential is a dummy."""
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == os.environ["NO_GCE_CHECK"] == "true"
    with Cloud(lambda turn: call("bash", command="ls")) as server:
        url, account = server.base_url("anthropic"), tmp_path / "account.json"
        fields = {"client_email": "dummy@example.com", "private_key": private_key, "token_uri": f"{url}/token"}
        account.write_text(json.dumps({"type": "service_account", "project_id": "mine"} | fields))
        addresses = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME AZURE_OPENAI_ENDPOINT ANTHROPIC_FOUNDRY_BASE_URL"
        environ = dict.fromkeys([*addresses.split(), "GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"], url)
        environ |= dict.fromkeys(["AZURE_OPENAI_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY"], KEY)
        environ |= dict.fromkeys(["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"], "for-another")
        environ |= {"ANTHROPIC_CUSTOM_HEADERS": "x-own: for-another", "AWS_REGION": "eu-west-1"}
        environ |= {"GOOGLE_APPLICATION_CREDENTIALS": str(account), "GOOGLE_CLOUD_PROJECT": "mine"}
        for name, value in (environ | AWS).items():
            monkeypatch.setenv(name, value)
        yield server


def resolve(id, environ=None, **config):
    return resolve_model(ModelConfig(id=id, **config), os.environ if environ is None else environ)


@pytest.mark.parametrize(
    ("id", "extra"),
    [
        (BEDROCK, {}),
        (BEDROCK, {"AWS_BEARER_TOKEN_BEDROCK": KEY}),
        ("bedrock:eu.anthropic.claude-haiku-4-5-20251001-v1:0", {}),
        ("vertex:claude-opus-5-5", {}),
        ("vertex:claude-haiku-4-5@20251001", {}),
        ("vertex:gemini-4-neon", {}),
        ("azure:gpt-6.2-sol", {}),
        ("azure:claude-opus-5-5", {}),
    ],
)
def test_a_conversation_streams_thinks_and_is_priced(cloud, id, extra):
    spec = resolve(id, os.environ | extra)
    converse(spec, 2)
    assert cloud.rejections == cloud.prefix_breaks == [] and spec.paid and spec.priced
    assert [(turn.model, turn.streams, turn.max_output) for turn in cloud.turns] == [(spec.name, True, 32_000)] * 2
    assert re.search('"(thinking|reasoning|thinkingConfig)": {', json.dumps(cloud.turns[0].body))
    assert "for-another" not in str(cloud.sent)
    assert ("x-amz-date" in cloud.sent) == (spec.provider == "bedrock" and not extra)


def test_a_refused_signature_shows_no_token(cloud, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    error = failure(resolve(BEDROCK))
    assert error.kind == "key" and "x-amz-security-token:[key]" in error.detail and "dummySession" not in error.detail


@pytest.mark.parametrize("id", [BEDROCK, "vertex:claude-opus-5-5", "vertex:gemini-4-neon", "azure:gpt-6.2-sol"])
def test_a_rate_limit_is_one_free_attempt(cloud, id):
    cloud.script = lambda turn: http_error(429)
    error = failure(resolve(id))
    assert (error.kind, error.billed, len(cloud.turns)) == ("rate limit", False, 1)


@pytest.mark.slow
@pytest.mark.parametrize("id", ["vertex:claude-opus-5-5", "vertex:gemini-4-neon"])
def test_a_sign_in_that_is_refused_or_out_of_reach_costs_nothing(cloud, id):
    cloud.token_status = 400
    refused = failure(resolve(id))
    with cloud.down():
        away = failure(resolve(id))
    assert [(error.kind, error.billed) for error in (refused, away)] == [("key", False), ("unavailable", False)]
    assert "invalid_grant" in refused.detail and not cloud.turns


def test_missing_credentials_name_the_remedy(cloud, monkeypatch):
    for name in AWS:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "/nowhere.json")
    for id, remedy in ((BEDROCK, "aws sso login"), ("vertex:gemini-4-neon", "gcloud auth")):
        with pytest.raises(UsageError, match=remedy):
            ask(resolve(id))


def test_a_base_url_gets_no_credentials_but_the_named_key(cloud, monkeypatch):
    with pytest.raises(UsageError, match="no api_key_env"):
        resolve("vertex:gemini-4-neon", base_url=cloud.base_url("anthropic"))
    monkeypatch.setenv("MINE", KEY)
    ask(resolve("vertex:gemini-4-neon", base_url=cloud.base_url("anthropic"), api_key_env="MINE"))
    assert (cloud.sent["authorization"], cloud.tokens_given) == (f"Bearer {KEY}", 0)


def test_addresses_and_regional_prices(tmp_path):
    (tmp_path / "config").write_text("[default]\nregion = us-west-2\n[profile work]\nregion = eu-north-1\n")
    aws, google = {"AWS_CONFIG_FILE": str(tmp_path / "config")}, {"GOOGLE_CLOUD_PROJECT": "mine"}
    specs = [
        resolve(BEDROCK, aws),
        resolve("bedrock:eu.anthropic.claude-opus-5-5", aws | {"AWS_PROFILE": "work"}),
        resolve("vertex:claude-opus-5-5", google),
        resolve("vertex:claude-opus-5-5", google | {"CLOUD_ML_REGION": "us-east5"}),
        resolve("vertex:claude-opus-5-5", google | {"GOOGLE_CLOUD_LOCATION": "eu"}),
        resolve("azure:claude-opus-5-5", {"ANTHROPIC_FOUNDRY_RESOURCE": "r", "ANTHROPIC_FOUNDRY_API_KEY": "k"}),
    ]
    assert [(spec.base_url, round(spec.cost(Usage(10**6)), 2)) for spec in specs] == [
        ("https://bedrock-runtime.us-west-2.amazonaws.com/anthropic", 4),
        ("https://bedrock-runtime.eu-north-1.amazonaws.com/anthropic", 4.4),
        ("https://aiplatform.googleapis.com", 4),
        ("https://us-east5-aiplatform.googleapis.com", 4.4),
        ("https://aiplatform.eu.rep.googleapis.com", 4.4),
        ("https://r.services.ai.azure.com/anthropic", 4),
    ]


@pytest.mark.parametrize(
    ("id", "environ", "message"),
    [
        (BEDROCK, {}, "Set AWS_REGION"),
        (BEDROCK, {"AWS_REGION": "example.com/"}, "AWS_REGION is not a plain name"),
        (BEDROCK, {"AWS_REGION": "us-east-1"}, "`bedrock` extra"),
        ("bedrock:claude-opus-5-5", {}, "bedrock:global.anthropic"),
        ("bedrock:amazon.nova-2-lite-v1:0", {}, "only Claude"),
        ("vertex:gemini-4-neon", {}, "GOOGLE_CLOUD_PROJECT"),
        ("vertex:projects/other/endpoints/gemini-4-neon", {}, "not a plain model id"),
        ("azure:gpt-6.2-sol", {}, "AZURE_OPENAI_API_KEY is not set"),
        ("azure:gpt-6.2-sol", {"AZURE_OPENAI_API_KEY": "k"}, "AZURE_OPENAI_ENDPOINT is not set"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, id, environ, message):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=message):
        resolve(id, environ)


def test_an_outside_program_needs_a_key(cloud):
    config = Config(roles={"default": f"claude:{BEDROCK}"}, programs={"claude": {"command": ["true"]}})
    with pytest.raises(UsageError, match="only requests that a key authorises"):
        resolve_role_model(config, "worker", os.environ)


def test_credentials_stay_out_of_commands(cloud, tmp_path):
    spec = resolve(BEDROCK)
    assert AWS.keys() <= key_variables(Config(), [spec]) and not AWS.keys() & key_variables(Config(), [])
    with pytest.raises(UsageError, match="AWS_SECRET_ACCESS_KEY"):
        allowed_variables(Config(env=["AWS_SECRET_ACCESS_KEY"]), os.environ, spec.secret_variables)
    (checkout := tmp_path.parent / "checkout").mkdir(exist_ok=True)
    view = plan_mounts(Config(read=[str(tmp_path)]), checkout, [], [], {"PATH": ""}, os.environ, ProjectTools())
    assert Layer(tmp_path.resolve() / "account.json", "mask") in view.layers


@pytest.mark.parametrize("table", [f'[roles]\ndefault = "{BEDROCK}"', slow('[models.m]\nid = " Vertex/gemini-4-neon"')])
def test_a_repository_may_not_spend_from_a_cloud_account(project, table):
    project.commit({"shoal.toml": table})
    done = project.command("run", "Go.")
    assert done.returncode == 2 and "which would use your cloud account" in done.stderr


@pytest.mark.slow
def test_a_whole_run_on_two_clouds(project, cloud):
    def script(turn):
        if "gemini" in turn.model:
            return call("write", path="a.txt", content="a") + call("finish", summary="Done.")
        steps = [call("delegate_agent", task="Write a.txt."), call("wait_for_updates"), call("finish", summary="Done.")]
        return steps[turn.step] if turn.step < len(steps) else say("Done.")

    cloud.script = script
    project.commit({"README": "x"})
    models = "--model", BEDROCK, "--model", "worker=vertex:gemini-4-neon", "--thinking", "worker=max"
    doctor = project.command("doctor", "--no-check", *models).stdout
    assert "AWS credentials (not tried)" in doctor and "64,000 a reply, thinking xhigh" in " ".join(doctor.split())
    done = project.command("run", "Write a.txt.", "--no-check", "--team", "lead", *models)
    assert done.returncode == 0, done.stderr
    assert "no thinking level max, so it uses xhigh" in done.stderr
    assert "XHIGH" in str([turn.body for turn in cloud.turns]) and cloud.tokens_given == 1
    stored = b"".join(path.read_bytes() for path in project.runs()[-1].path.glob("journal*"))
    assert stored and not any(secret.encode() in stored for secret in (TOKEN, *AWS.values()))
