"""The modules and kernels that a worker loads at startup. The fork server imports this once."""

from importlib import import_module

from shoal.cli.precompile import precompile_kernels
from shoal.settings.load import Settings

for module in ("cli.run", "kafka.adapter", "kafka.admin", "worker.health", "worker.worker"):
    import_module(f"shoal.{module}")
precompile_kernels(Settings().get_pipeline_settings())
