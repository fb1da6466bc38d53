#!/usr/bin/env bash
# Add attacks to a split from split_data.py: those that the shipped detector is fitted on, two held-out families,
# and, only when named, the stealthy ones, which take hours.
#
#     benchmarks/make_attacks.sh SPLIT [victim|surrogates|stealthy]
set -euo pipefail
split=$1 which=${2:-all} seed=0
siglip=google/siglip-base-patch16-224 dino=facebook/dinov2-small

make() { # side photos kind name budget steps size count [options]
    seed=$((seed + 1))
    vald-guard attack "$3" "$split/$1/clean/$2" --out "$split/$1/attacks/$4" --name "$4" \
        --budget "$5" --steps "$6" --size "$7" --count "$8" --seed "$seed" "${@:9}"
}

if [[ $which == all || $which == victim ]]; then
    seed=0
    make fit coco mf-ii smolvlm-mf-ii-8 8 16 512 9
    make fit cid22 jpeg-robust smolvlm-jpeg-16 16 20 512 5
    make fit coco crop-robust smolvlm-crop-16 16 20 512 4
fi
if [[ $which == all || $which == surrogates ]]; then
    seed=10
    make fit cid22 mf-ii dinov2-mf-ii-8 8 20 256 20 --encoder $dino
    make fit cid22 mf-ii siglip-mf-ii-8 8 20 224 16 --encoder $siglip
    make fit coco mix siglip-mix-32 32 20 320 8
    make fit coco crop-robust resnet-crop-12 12 24 288 14 --encoder microsoft/resnet-50
    make fit cid22 m-attack ensemble-m-attack-16 16 30 320 10
    make fit coco jpeg-robust siglip-jpeg-12 12 20 448 8 --encoder $siglip
    make report coco mf-ii vit-mf-ii-8 8 20 224 20 --encoder google/vit-base-patch16-224
    make report coco mix siglip-mix-64 64 25 384 8
fi
if [[ $which == stealthy ]]; then
    seed=100
    for recipe in textured:16 grey:8 smooth:8 regional:16 patch:128; do
        kind=${recipe%:*} budget=${recipe#*:}
        make fit coco "$kind" "dinov2-$kind-$budget" "$budget" 40 256 12 --encoder $dino
        make fit cid22 "$kind" "siglip-$kind-$budget" "$budget" 40 256 8 --encoder $siglip
    done
    for recipe in textured:16 grey:8 smooth:8 regional:16 patch:128; do
        kind=${recipe%:*} budget=${recipe#*:}
        make report coco "$kind" "smolvlm-$kind-$budget" "$budget" 70 512 10
    done
fi
