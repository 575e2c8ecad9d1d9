import math

import pytest

from ctrlrt import ConfigError
from ctrlrt._leaderelection.options import LeaderElection


def test_defaults_are_those_of_client_go():
    options = LeaderElection(id="80807133.tutorial.kubebuilder.io")
    assert (options.lease_duration, options.renew_deadline, options.retry_period) == (15, 10, 2)


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ({"id": ""}, "--leader-election-id"),
        ({"id": "Demo"}, "id 'Demo' is not valid"),
        ({"id": "a,b=c"}, "not valid"),
        ({"id": "../x"}, "not valid"),
        ({"id": "demo\n"}, "not valid"),
        ({"id": "a" * 254}, "at most 253"),
        ({"id": "a" * 64, "shards": 2}, "at most 63"),
        ({"namespace": "a.b"}, "namespace 'a.b' is not valid"),
        ({"namespace": None}, "namespace None is not valid"),
        ({"lease_duration": 10}, r"lease duration \(10 s\) must be over the renew deadline \(10 s\)"),
        ({"renew_deadline": 2.4}, "over 1.2 times the retry period"),
        ({"retry_period": 0}, "retry period must be a number of seconds"),
        ({"retry_period": True}, "retry period must be a number of seconds"),
        ({"renew_deadline": math.nan}, "renew deadline must be a number of seconds"),
        ({"lease_duration": math.inf}, "lease duration must be a number of seconds"),
        ({"lease_duration": "15s"}, "lease duration must be a number of seconds"),
        *(({"shards": count}, "from 1 to 1024") for count in (0, -1, 1025, 2.0, True)),
    ],
)
def test_bad_options_are_refused_with_the_cause(wrong, complaint):
    with pytest.raises(ConfigError, match=complaint):
        LeaderElection(**{"id": "demo", **wrong})
