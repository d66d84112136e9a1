"""DQN and dueling double DQN."""
