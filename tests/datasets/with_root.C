// Writes a TTree and an RNTuple, and what TTreeFormula makes of each line of expressions.txt for every entry.
#include <Math/Vector3D.h>

void with_root() {
  TFile file("events.root", "RECREATE");
  TTree tree("tree", "");
  float a, tag, image[2][3], pt[8];
  double b;
  int n;
  bool flag;
  struct { float x, y; } point;
  std::vector<float> eta;
  ROOT::Math::XYZVector momentum;
  TString note = "text";
  tree.Branch("a", &a);
  tree.Branch("b", &b);
  tree.Branch("n", &n);
  tree.Branch("flag", &flag);
  tree.Branch("jet1_b-tag", &tag, "jet1_b-tag/F");
  tree.Branch("image", image, "image[2][3]/F");
  tree.Branch("pt", pt, "pt[n]/F");
  tree.Branch("eta", &eta);
  tree.Branch("point", &point, "x/F:y/F");
  tree.Branch("momentum", &momentum);
  tree.Branch("note", &note);
  tree.SetAutoFlush(7);
  auto model = ROOT::RNTupleModel::Create();
  auto a_field = model->MakeField<float>("a");
  auto eta_field = model->MakeField<std::vector<float>>("eta");
  auto image_field = model->MakeField<std::array<float, 6>>("image");
  auto writer = ROOT::RNTupleWriter::Append(std::move(model), "ntuple", file);
  TRandom3 random(1);
  for (int entry = 0; entry < 40; ++entry) {
    *a_field = a = random.Gaus(0, 2);
    b = random.Gaus(0, 2);
    n = entry % 5;
    flag = entry % 3;
    tag = entry;
    point = {a + 1, a + 2};
    momentum.SetXYZ(entry, 0, 0);
    for (int i = 0; i < 6; ++i) (*image_field)[i] = image[i / 3][i % 3] = 10 * entry + i;
    eta.clear();
    for (int i = 0; i < n; ++i) {
      pt[i] = random.Exp(30);
      eta.push_back(random.Uniform(-3, 3));
    }
    *eta_field = eta;
    tree.Fill();
    writer->Fill();
    if (entry % 16 == 15) writer->CommitCluster();
  }
  writer.reset();
  tree.Write();

  std::ifstream expressions("expressions.txt");
  std::ofstream values("values.txt");
  values.precision(17);
  for (std::string text; std::getline(expressions, text); values << "\n") {
    TTreeFormula formula("formula", text.c_str(), &tree);
    if (!formula.GetNdim()) continue;
    for (int entry = 0; entry < tree.GetEntries(); ++entry) {
      tree.GetEntry(entry);
      values << (formula.GetNdata() ? formula.EvalInstance(0) : NAN) << " ";
    }
  }
}
