"""cluster.yaml through Ray's AWS provider, against moto. `ssh` and `rsync` are stubs that log arguments."""

import ast
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import boto3
import cfnlint.api
import pytest
import yaml

from pipeline.cluster.capacity import Launcher, Node
from tests.cluster import services
from tests.cluster.launcher import ROOT, LauncherClient

ADDRESS = "203.0.113.7"
STUB_SCRIPT = """#!/bin/bash
echo "$@" >> {notes}/commands
case "${{@: -1}}" in *ray_bootstrap_config.yaml) cp "${{@: -2:1}}" {notes}/head.json;; esac
"""
# Runs the autoscaler's steps on the head's config from `ray up`, and prints the AWS API calls.
# Only g6.xlarge has capacity for the first launch, and only g6e.xlarge after it.
AUTOSCALE_SCRIPT = """
import json, sys, botocore.client as client
from botocore.exceptions import ClientError
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.event_summarizer import EventSummarizer
from ray.autoscaler._private.node_launcher import BaseNodeLauncher
from ray.autoscaler._private.node_provider_availability_tracker import NodeProviderAvailabilityTracker
from ray.autoscaler._private.resource_demand_scheduler import ResourceDemandScheduler
from ray.autoscaler._private.util import ConcurrentCounter
calls, attempts, call = set(), [], client.BaseClient._make_api_call
def record_call(self, name, given):
    calls.add(name)
    if name == "RunInstances" and given["InstanceType"] != ("g6e.xlarge" if attempts[1:] else "g6.xlarge"):
        raise ClientError({"Error": {"Code": "InsufficientInstanceCapacity", "Message": "none"}}, name)
    return call(self, name, given)
client.BaseClient._make_api_call = record_call
config = json.load(open(sys.argv[1]))
node_types = config["available_node_types"]
tracker, pending = NodeProviderAvailabilityTracker(), ConcurrentCounter()
provider = AWSNodeProvider(config["provider"], config["cluster_name"])
provider.fillout_available_node_types_resources(config)
scheduler = ResourceDemandScheduler(provider, node_types, config["max_workers"], "head", 100)
launcher = BaseNodeLauncher(provider, pending, EventSummarizer(), tracker, "test")
for _ in range(4):
    demands = [{"CPU": 1, "GPU": 0.25}] * 4
    nodes = provider.non_terminated_nodes({})
    unused = {provider.internal_ip(node): {"CPU": 0} for node in nodes}
    summary = tracker.summary()
    (node_type,), _ = scheduler.get_nodes_to_launch(nodes, {}, demands, unused, [], {}, [], summary)
    attempts.append(node_types[node_type]["node_config"]["InstanceType"])
    pending.inc(node_type, 1)
    launcher.launch_node(config, 1, node_type)
workers = provider.non_terminated_nodes({"ray-node-type": "worker"})
idle, busy = sorted(workers, key=lambda node: provider.node_tags(node)["ray-user-node-type"], reverse=True)
provider.set_node_tags(busy, {"ray-node-status": "up-to-date"})
provider.terminate_nodes([idle])
print(json.dumps([sorted(calls), attempts]))
"""


def list_instances(ec2):
    groups = ec2.describe_instances()["Reservations"]
    return [node for group in groups for node in group["Instances"] if node["State"]["Name"] != "terminated"]


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    directory = tmp_path_factory.mktemp("aws")
    results = SimpleNamespace()
    for name in ("ssh", "rsync"):
        (directory / name).write_text(STUB_SCRIPT.format(notes=directory))
        (directory / name).chmod(0o755)
    with services.create_moto_server() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in services.get_aws_environment(server).items():
            patch.setenv(name, value)
        ec2, results.iam, stacks = map(boto3.client, ("ec2", "iam", "cloudformation"))
        image = ec2.describe_images()["Images"][0]["ImageId"]
        boto3.client("ssm").put_parameter(Name="/image", Value=image, Type="String")
        template = (ROOT / "cluster/aws-stack.yaml").read_text()
        stacks.create_stack(
            StackName="dcml",
            TemplateBody=re.sub(r"/aws/service/\S+", "/image", template),  # moto lacks that public parameter
            Parameters=[{"ParameterKey": "YourAddress", "ParameterValue": ADDRESS}],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        results.outputs = {
            o["OutputKey"]: o["OutputValue"] for o in stacks.describe_stacks()["Stacks"][0]["Outputs"]
        }
        placeholders = {
            "ami-FILL-IN": results.outputs["ImageId"],
            "sg-FILL-IN": results.outputs["SecurityGroupId"],
        }
        client = LauncherClient(
            directory, "cluster.yaml", placeholders, {"PATH": f"{directory}:{os.environ['PATH']}"}
        )
        client.run_ray("up", "--yes")
        results.idle_instances = list_instances(ec2)
        results.config = json.loads((directory / "head.json").read_text())
        results.head_variables = dict(
            re.findall(r"(RAY_\w+)=(\S+)", results.config["head_start_ray_commands"][-1])
        )
        (directory / "ray_bootstrap_key.pem").touch()  # `ray up` copies it to the head's home directory
        autoscaled = subprocess.check_output(
            [sys.executable, "-c", AUTOSCALE_SCRIPT, directory / "head.json"],
            text=True,
            env=os.environ | results.head_variables | {"HOME": str(directory)},
        )
        results.calls, results.launch_attempts = json.loads(autoscaled.splitlines()[-1])
        results.busy_instances = list_instances(ec2)
        results.groups = ec2.describe_security_groups()["SecurityGroups"]
        results.commands = (directory / "commands").read_text()
        client.run_ray("down", "--yes")
        results.remaining_resources = list_instances(ec2), ec2.describe_volumes()["Volumes"]
        yield results


def list_statements(iam, profile):
    (role,) = iam.get_instance_profile(InstanceProfileName=profile)["InstanceProfile"]["Roles"]
    role = {"RoleName": role["RoleName"]}
    documents = [
        iam.get_role_policy(**role, PolicyName=name)["PolicyDocument"]
        for name in iam.list_role_policies(**role)["PolicyNames"]
    ] + [
        iam.get_policy_version(PolicyArn=policy["PolicyArn"], VersionId="v1")["PolicyVersion"]["Document"]
        for policy in iam.list_attached_role_policies(**role)["AttachedPolicies"]
    ]
    parsed = (ast.literal_eval(str(document)) for document in documents)  # moto keeps some as text
    return [statement for document in parsed for statement in document["Statement"]]


def test_idle_cluster_has_only_a_small_head_without_trial_cpus(aws):
    (head,) = aws.idle_instances
    assert head["InstanceType"] == "m6i.large" and head["IamInstanceProfile"]["Arn"].endswith("/dcml-head")
    node_types = aws.config["available_node_types"]
    assert node_types["head"]["resources"]["CPU"] == 0
    assert not any(node_type.get("min_workers") for node_type in node_types.values())


def test_workers_are_spot_gpu_instances_with_the_worker_role(aws):
    (worker,) = [node for node in aws.busy_instances if node["InstanceType"] == "g6e.xlarge"]
    assert worker["InstanceLifecycle"] == "spot" and worker["IamInstanceProfile"]["Arn"].endswith(
        "/dcml-worker"
    )
    node_types = [
        node_type for name, node_type in aws.config["available_node_types"].items() if name != "head"
    ]
    assert {(node_type["resources"]["GPU"], node_type["resources"]["CPU"]) for node_type in node_types} == {
        (1, 4)
    }


def test_a_type_without_spot_capacity_falls_back_to_the_next(aws):
    assert aws.launch_attempts == ["g6.xlarge", "g6.xlarge", "g5.xlarge", "g6e.xlarge"]
    assert aws.head_variables["RAY_enable_autoscaler_v2"] == "0"  # v2 ignores the scorer


def test_workers_keep_normal_priority(aws):
    assert "RAY_worker_niceness=0 ray start" in aws.config["worker_start_ray_commands"][-1]


def test_live_workers_and_fallback_types_do_not_raise_the_trial_limit(aws):
    launcher = Launcher.from_config(aws.config)
    head = Node("head", "", {"CPU": 0, "node:__internal_head__": 1})
    worker = Node("worker", "", {"CPU": 4, "GPU": 1})
    for nodes in ([head], [head, worker, worker]):
        assert launcher.count_max_trials(nodes, {"CPU": 1, "GPU": 0.25}) == 4 * 4


def test_the_stack_passes_cfn_lint_and_has_no_unquoted_colon_in_flow_style():
    """Strict YAML 1.1 parsers reject such a colon."""
    template = ROOT / "cluster/aws-stack.yaml"
    flow_depth = 0
    for token in yaml.scan(template.read_text(), yaml.CSafeLoader):
        flow_depth += isinstance(token, yaml.FlowMappingStartToken | yaml.FlowSequenceStartToken)
        flow_depth -= isinstance(token, yaml.FlowMappingEndToken | yaml.FlowSequenceEndToken)
        if flow_depth and isinstance(token, yaml.ScalarToken) and token.plain:
            assert ":" not in token.value
    assert cfnlint.api.lint_file(template) == []


def test_only_ssh_is_open_and_to_one_address(aws):
    group_id = aws.outputs["SecurityGroupId"]
    assert {group["GroupId"] for node in aws.busy_instances for group in node["SecurityGroups"]} == {group_id}
    assert [group["GroupId"] for group in aws.groups if group["GroupName"] != "default"] == [group_id]
    (rules,) = [group["IpPermissions"] for group in aws.groups if group["GroupId"] == group_id]
    external_rules = [
        (rule.get("ToPort"), r["CidrIp"]) for rule in rules for r in rule["IpRanges"] + rule["Ipv6Ranges"]
    ]
    assert external_rules == [(22, f"{ADDRESS}/32")]
    assert [pair["GroupId"] for rule in rules for pair in rule["UserIdGroupPairs"]] == [group_id]


def test_iam_roles_grant_only_the_required_actions(aws):
    assert len(aws.iam.list_roles()["Roles"]) == 2  # Ray has not created its default full-access role
    worker, head = (list_statements(aws.iam, name) for name in ("dcml-worker", "dcml-head"))
    bucket = f"arn:aws:s3:::{aws.outputs['Bucket']}"
    assert {statement["Resource"] for statement in worker} == {bucket, f"{bucket}/*"}
    actions = {action for statement in head for action in statement["Action"]}
    assert {action for action in actions if action.startswith("ec2:")} == {
        f"ec2:{call}" for call in aws.calls
    }
    for statement in head:
        if "instance/" in str(statement["Resource"]):
            assert list(statement["Condition"]["StringEquals"].values()) in (["dcml"], ["RunInstances"])
        elif statement["Resource"] == "*":
            assert all("Describe" in action for action in statement["Action"])
    assert all({"Key": "ray-cluster-name", "Value": "dcml"} in node["Tags"] for node in aws.busy_instances)


def test_head_setup_has_the_project_a_token_and_a_loopback_dashboard(aws):
    for fragment in ("install.sh", ".ray/auth_token", "--dashboard-host=127.0.0.1", "--disable-usage-stats"):
        assert fragment in aws.commands
    assert "0.0.0.0" not in aws.commands and "pip install" not in aws.commands


def test_ray_down_deletes_every_node_and_disk(aws):
    assert len(aws.busy_instances) == 2 and aws.remaining_resources == ([], [])
