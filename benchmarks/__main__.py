"""python -m benchmarks [NAME ...] [key=value ...]: the named benchmarks, or else every speed benchmark."""

import sys
from functools import partial

import torch

from benchmarks import (
    accuracy,
    audit,
    baselines,
    driver,
    interfaces,
    overhead,
    scale,
    search,
    seeds,
    startup,
    steps,
    sweep,
    validation,
)
from benchmarks.replay import comparison, recording
from dcml.config import Config
from dcml.hardware import Hardware, count_usable_cpus
from pipeline.inputs.documents import split_overrides
from pipeline.inputs.keys import OverrideParser


def compare_precisions(overrides):
    bf16, fp32, difference = seeds.compare_configs(
        *(sweep.RUN | overrides | {"train.precision": p} for p in ("bf16", "fp32"))
    )
    print(
        f"Validation accuracy in bf16 {bf16}, in fp32 {fp32}; paired difference {difference:+}\n", flush=True
    )


SPEED_BENCHMARKS = {
    "startup": startup.run_benchmark,
    "interfaces": interfaces.run_benchmark,
    "steps": partial(steps.run_cases, steps.MAIN),
    "shapes": partial(steps.run_cases, steps.SHAPES),
    "overhead": overhead.run_benchmark,
    "scale": scale.run_benchmark,
    "driver": driver.run_benchmark,
    "audit": audit.run_benchmark,
    "precision": compare_precisions,
    "sweep": sweep.run_benchmark,
    "search": search.run_benchmark,
    "replay": comparison.run_benchmark,
}
ACCURACY_BENCHMARKS = {  # these take hours, so they run only by name
    "gaps": partial(accuracy.report_gains, "gaps", accuracy.GAPS),
    "noises": partial(accuracy.report_gains, "noises", accuracy.NOISES),
    "estimates": partial(accuracy.report_gains, "estimates", accuracy.ESTIMATES),
    "thresholds": accuracy.report_thresholds,
    "best": partial(accuracy.report_gains, "best", accuracy.BEST),
    "validation": validation.run_benchmark,
    "curves": recording.record_curves,
    "rivals": baselines.run_benchmark,
}


def main(arguments):
    names = [argument for argument in arguments if "=" not in argument]
    benchmarks = SPEED_BENCHMARKS | ACCURACY_BENCHMARKS
    if unknown := set(names) - set(benchmarks):
        sys.exit(f"no benchmark is called {unknown.pop()}; the choices are {', '.join(benchmarks)}")
    overrides = OverrideParser(Config()).parse_values(
        split_overrides(argument for argument in arguments if "=" in argument)
    )
    hardware = Hardware.from_config(Config().updated(overrides).train)
    device_name = (
        torch.cuda.get_device_name()
        if hardware.device == "cuda"
        else torch.cpu.get_capabilities()["cpu_name"]
    )
    print(f"{device_name}, {count_usable_cpus()} CPUs; torch {torch.__version__}")
    print(f"Default precision: {hardware.precision}\n", flush=True)
    for name in names or SPEED_BENCHMARKS:
        benchmarks[name](overrides)


if __name__ == "__main__":
    main(sys.argv[1:])
