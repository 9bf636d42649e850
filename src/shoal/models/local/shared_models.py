from shoal.core.conversation import Model, Reply, Request
from shoal.models.catalog import LOCAL, ModelSpec
from shoal.models.local.model import LocalModel


class _Shared:
    def __init__(self, model: LocalModel) -> None:
        self._model = model

    async def complete(self, request: Request) -> Reply:
        return await self._model.complete(request)

    async def close(self) -> None:
        pass


class SharedModels:
    """Local models that several runs in one process share, since each takes gigabytes and long to load."""

    def __init__(self) -> None:
        self._models: dict[tuple[str, int, int, float | None], LocalModel] = {}

    def serves(self, spec: ModelSpec) -> bool:
        return spec.provider == LOCAL

    async def model_for(self, spec: ModelSpec) -> Model:
        settings = spec.name, spec.max_output, spec.context, spec.temperature
        if settings not in self._models:
            self._models[settings] = LocalModel(*settings)
        await self._models[settings].load()
        return _Shared(self._models[settings])

    async def close(self) -> None:
        while self._models:
            await self._models.popitem()[1].close()
