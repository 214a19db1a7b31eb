#!/bin/bash
# sbatch examples/fit.slurm DATA RUN
# One task for each GPU. A job that is requeued resumes from its last checkpoint.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --requeue

srun --kill-on-bad-exit clef fit "$1" --out "$2"
