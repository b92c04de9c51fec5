"""What the estimators that take models="sampled" share."""

import numpy as np

from jaxavg.backend.arguments import require_count
from jaxavg.candidates.models import Models, freeze
from jaxavg.candidates.sampled import TARGET_SE
from jaxavg.leastsq.fit import Fit


class Sampling:
    """For an estimator with these two fields, whose weights are smooth in the data."""

    models: Models
    draws: int | None

    @property
    def smoothness(self) -> int:
        return 0 if self.models == "sampled" else 2

    def remarks(self, fit: Fit) -> list[str]:
        if self.models != "sampled" or self.draws is not None:
            return []
        worst = np.max(fit.inclusion_se, initial=0)
        remark = (
            f"The chains mix slowly, and stopped with inclusion_se up to {worst:.3f}. For "
            f"{TARGET_SE}, set `draws` higher, or lower `max_terms`."
        )
        return [remark] if worst > 2 * TARGET_SE else []

    def _check_models(self) -> None:
        vars(self).update(models=freeze(self.models, may_sample=True))
        if self.draws is not None:
            require_count("draws", self.draws, 1)
            if self.models != "sampled":
                raise ValueError("draws is for models='sampled': other models are summed exactly.")
