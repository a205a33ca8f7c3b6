"""A two-node Ray on loopback, as a script: it prints its addresses, then obeys lines on stdin.

It must be started with `private_environment`, and refuses to run without it.
"""

import json
import os
import sys
from pathlib import Path


def main(dashboard_port):
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert os.environ["RAY_USAGE_STATS_REPORT_URL"] == "disabled"
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    from ray.cluster_utils import Cluster

    cluster, options = Cluster(), {"num_cpus": 0, "resources": {"TPU": 0}}
    head = cluster.add_node(
        include_dashboard=bool(dashboard_port),
        dashboard_host="127.0.0.1",
        dashboard_port=dashboard_port or None,
        dashboard_agent_listen_port=0,
        **options,
    )
    second = cluster.add_node(dashboard_agent_listen_port=0, **options)
    raylets = [node.all_processes["raylet"][0].process.pid for node in (head, second)]
    print(json.dumps({"address": cluster.address, "raylets": raylets}), flush=True)
    for _ in sys.stdin:
        cluster.remove_node(second, allow_graceful=False)
        print("second node killed", flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    main(int(sys.argv[1]))
