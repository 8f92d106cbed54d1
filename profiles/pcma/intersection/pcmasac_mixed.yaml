extends: pcma/intersection/pcmasac_directpref_vector
description: PCMASAC trained on a mix of junctions, for transfer to other networks
scenario: mixed
