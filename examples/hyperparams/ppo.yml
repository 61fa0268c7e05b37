# Settings in RL Zoo's format, for `rlsched estimate`.
CartPole-v1: {policy: MlpPolicy, n_timesteps: 200000, n_envs: 4, n_steps: 128, batch_size: 128}
Hopper-v4:
  policy: MlpPolicy
  n_timesteps: 2000000
  n_steps: 1024
  batch_size: 128
  n_epochs: 8
  policy_kwargs: dict(net_arch=[128, 128])
