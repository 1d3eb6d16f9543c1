// The data that Python hands to the scripts: in the page (review/page.py), in the pictures (review/packing.py), and
// from the server. This file is only for the type checker.

export type Figure = number | null; // null where it is not known
export type Point = number[]; // (x, y)
export type Voxel = number[]; // (slice, row, column) of the full grid
export type Size = [label: string, value: Figure, low: Figure, high: Figure, unit: string];
export type Measurement = [value: Figure, low: Figure, high: Figure, unit: string];

export interface Report {
  served: boolean; list?: string;
  cases: Case[];
  measure: string;
  layers: { key: string; title: string; meaning: string; low: string; high: string; colours: number[][] }[];
  classColours: string[];
  raterColours: string[];
  added: string[]; // the names of the new cases
  folder?: string; // only on disk, as is `earlier`
  earlier?: { list: string; masks: [name: string, digest: string][] };
}

export interface Case {
  rank: Figure; place: number; name: string; pictures: string | null; digest: string; structure: string;
  advice: string; reason: string; dice: Figure; range: Figure[]; novelty: Figure; unfamiliar: boolean; sizes: Size[];
  fault: Fault | null; sizeError: Figure; inDoubt: number[]; // the last are places among `sizes`
  spotCheck: boolean; withheld: Partial<Case> | null; // what replaces a spot check's blank fields once it is decided
}

// See trust/faults.py. Axes are those of a Voxel.
export interface Fault {
  kind: "swapped" | "shifted" | "mirrored" | "missing" | "gap" | "cut" | "foreign" | "disagrees" | "copied";
  structures: string[]; label: number; moves: [string, number, string, number][];
  offset: number[]; transposed: number[]; flips: number[];
}

export interface Description {
  shape: number[]; fullShape: number[]; steps: number[]; spacing: number[]; millimetres: boolean;
  courses: string[] | null; numbers: number[][] | null; colour: boolean; ct: boolean; slab: number;
  channels: { levels: number[]; window: number[] }[];
  structures: Structure[];
}

export interface Structure {
  name: string; classes: string[]; maps: string[]; outer: boolean;
  samples: string[]; raters: string[]; references: string[]; lesions?: Lesion[];
  doubt: { by_slice: number[]; slice: number; centre: number[] | null; radius: number };
}

export interface Lesion {
  number: number; label: string; voxel: Voxel; size: Measurement; diameter: Measurement; chance: Figure; inMask: boolean;
}

export interface Slab { images: string[][]; planes: Record<string, (string | null)[] | undefined>[] }

export type Decision = "accepted" | "correct" | "excluded" | null;
// `lapsed` is a decision about masks that the case no longer has. `corrected` lists structures by their index.
// `sizes` are those of a corrected case, in the order of the model's. `revision` counts its edits.
// `checksum` tells corrections apart, but an imported row has none.
export interface Entry {
  decision: Decision; lapsed: Decision; note: string; time: string; digest: string;
  corrected: number[]; unfinished?: boolean; sizes: Figure[] | null; checksum?: string; revision: number;
}
export interface OtherEntry extends Entry { reviewer: string }
export interface ImportResult { imported: number; skipped: number; unknown: string[] }

export interface ServerState {
  reviewer: string; version: string; list: string; problems: string[]; failedPromise: string;
  cases: Record<string, Entry & { saved: boolean }>;
  others?: Record<string, OtherEntry[]>;
}

export interface ServedCase {
  structures: { samples: number; reader: boolean }[];
  history: { id: string; op: string; structure: number; target: string; plane: number[] | null }[];
}

// See review/measures.py.
export interface Effect { sizes: Record<string, number>; unit: string; slices: number; voxel: Voxel; classes: number[] }
export interface EditAnswer { revision: number; effect: Effect | null }

export interface Job { key: string; path: string; body: { case: string } & Record<string, unknown>; stored?: boolean; tries?: number }
