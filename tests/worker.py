"""One small study, for the tests that need processes of their own.

Usage: python worker.py OUT REPS [--checkpoint DIR] [--port P --process I]
"""

import argparse

import jax

import jaxavg as ja


def run(reps, **options):
    defaults = {
        "dgp": ja.HansenDGP(n=30, alpha=1.0, r2=0.5, m=4),
        "estimators": {"MMA": ja.MMA("nested"), "AIC": ja.Select("nested")},
        "grid": {"r2": [0.2, 0.7]},
        "chunk": 7,
        "progress": False,
    }
    return ja.simulate(reps=reps, **defaults | options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out")
    parser.add_argument("reps", type=int)
    parser.add_argument("--checkpoint")
    parser.add_argument("--port")
    parser.add_argument("--process", type=int)
    args = parser.parse_args()
    if args.port:
        jax.distributed.initialize(
            f"127.0.0.1:{args.port}",
            num_processes=2,
            process_id=args.process,
            coordinator_bind_address=f"127.0.0.1:{args.port}",
            cluster_detection_method="deactivate",
        )
    run(args.reps, checkpoint=args.checkpoint).table.to_csv(args.out, index=False)
