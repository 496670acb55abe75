"""Join the shipped digester filter and observer in tsfast/data/adm1-fusion.safetensors.

Run it again whenever either of the two is rebuilt.
"""

from pathlib import Path

import tsfast
from tsfast.observer.fusion import FusedEstimator

if __name__ == "__main__":
    fusion = FusedEstimator(tsfast.pretrained("adm1-ukf"), tsfast.pretrained("adm1-observer"))
    tsfast.save(fusion, Path(tsfast.__file__).parent / "data" / "adm1-fusion.safetensors")
