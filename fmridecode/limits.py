"""The largest inputs that are read. Each is far above any real study; docs/inputs.md lists them."""

MAX_TEXT_BYTES = 64 * 2**20
MAX_TABLE_ROWS = 500_000
MAX_TABLE_COLUMNS = 20_000
MAX_TABLE_CELLS = 10_000_000
MAX_FOLDER_DEPTH = 12
MAX_AXIS_VOXELS = 2048
MAX_VOLUME_VOXELS = 2**27
MAX_COLUMNS = 2**22
MAX_SERIES_BYTES = 2**35
MAX_VOLUMES = 100_000
MAX_IMAGE_BYTES = 2**38
MAX_EVENT_SECONDS = 1e10
MAX_LAG_SECONDS = 600
MAX_PERMUTATIONS = 1_000_000
# Combinations of the lists under [tune].
MAX_CANDIDATES = 10_000
# Of --pairwise, which fits as many decoders as there are pairs.
MAX_PAIRED_CLASSES = 200
# Of an RDM, which grows with their square.
MAX_CONDITIONS = 2000
# Of --hyperalign: a subject's matched samples, those times the features, and an SRM's size.
MAX_ALIGNMENT_SAMPLES = 10_000
MAX_ALIGNMENT_VALUES = 2**30
MAX_COMPONENTS = 1000
# Pairs of a searchlight's centre and one of its members.
MAX_NEIGHBOURS = 2**29
# What a workbook or a MATLAB file, which are read whole, may hold once it is inflated.
MAX_UNPACKED_BYTES = 256 * 2**20
# The same for an SPM.mat. MATLAB saves a larger one as HDF5, of which only parts are read.
MAX_DESIGN_BYTES = 2**31
# Bytes that a GIFTI header may claim for each byte of its file, before it is read to be sure.
MAX_UNCHECKED_RATIO = 16
