from .errors import InputError as InputError
from .errors import JobError as JobError
from .job_profile import JobProfile as JobProfile
from .job_profile import read_profiles as read_profiles
from .measuring.measure import profile as profile
