"""The description of a cluster."""

from typing import Any

from shardloop.exports import export

# Gaps among the indices take memory too.
_MAX_TASKS = 1 << 16


@export("train.ClusterSpec")
class ClusterSpec:
    """Each job's addresses, given as a list or by task index."""

    def __init__(self, cluster: Any) -> None:
        jobs = cluster.as_dict() if isinstance(cluster, ClusterSpec) else cluster
        if not isinstance(jobs, dict) or not all(
            isinstance(tasks, (list, tuple, dict)) for tasks in jobs.values()
        ):
            raise TypeError(f"a cluster maps each job to a list of addresses, unlike {cluster!r}")
        self._jobs: dict[str, dict[int, str]] = {
            job: {
                int(i): tasks[i] for i in (tasks if isinstance(tasks, dict) else range(len(tasks)))
            }
            for job, tasks in jobs.items()
        }
        for job, tasks in self._jobs.items():
            if not all(0 <= index < _MAX_TASKS for index in tasks):
                raise ValueError(f"the task indices of {job!r} must be from 0 to {_MAX_TASKS - 1}")
            if not all(isinstance(address, (str, bytes)) for address in tasks.values()):
                raise TypeError(f"the addresses of {job!r} must be strings: {jobs[job]!r}")

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClusterSpec) and self._jobs == other._jobs

    def __repr__(self) -> str:
        return f"ClusterSpec({self.as_dict()})"

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    def as_dict(self) -> dict[str, Any]:
        """A job with gaps among its indices stays a dict."""
        return {
            job: dict(tasks) if None in self.job_tasks(job) else self.job_tasks(job)
            for job, tasks in self._jobs.items()
        }

    def _tasks(self, job_name: str) -> dict[int, str]:
        if job_name not in self._jobs:
            raise ValueError(f"No such job in cluster: {job_name!r}")
        return self._jobs[job_name]

    def num_tasks(self, job_name: str) -> int:
        return len(self._tasks(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        return sorted(self._tasks(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        if task_index not in self._tasks(job_name):
            raise ValueError(f"No task with index {task_index} in job {job_name!r}")
        return self._jobs[job_name][task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        tasks = self._tasks(job_name)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]
