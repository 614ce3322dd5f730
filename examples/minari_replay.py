"""Load a data set that `search-bench record` wrote, and replay it in the env that it recovers.

search-bench record --policy bayes --episodes 100 --dataset mine/bayes-v0
python examples/minari_replay.py mine/bayes-v0
"""

import sys

import minari


def replay(dataset_id):
    """Return each episode's return as it was recorded, and as it is when played again."""
    dataset = minari.load_dataset(dataset_id)
    env = dataset.recover_environment()
    episode_metadata = list(dataset.storage.get_episode_metadata(dataset.episode_indices))
    recorded, replayed = [], []
    for episode, metadata in zip(dataset, episode_metadata, strict=True):
        env.reset(seed=metadata["seed"], options=metadata.get("options"))
        recorded.append(sum(episode.rewards.tolist()))
        replayed.append(sum(env.step(action)[1] for action in episode.actions))
    return recorded, replayed


if __name__ == "__main__":
    recorded, replayed = replay(sys.argv[1])
    match_count = sum(one == other for one, other in zip(recorded, replayed, strict=True))
    print(
        f"Mean return {sum(recorded) / len(recorded):.2f}. {match_count} of {len(recorded)} replay."
    )
