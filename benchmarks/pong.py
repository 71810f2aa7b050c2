"""PPO on Pong beside Stable-Baselines3: the same emulator, CNN, rollouts, epochs and minibatches."""

import sys

from equal_work import main

if __name__ == "__main__":
    sys.argv[1:] = ["Pong", "--seconds", "5", *sys.argv[1:]]
    main()
